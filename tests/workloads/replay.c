/* Writes each record of a file to /dev/replay: the even ones from left(), the odd ones from right(). */
#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "../vm/pmu/record.h"

static struct replay_record record;
static int device;
volatile long written;

/* Not through libc, whose lack of frame pointers would hide the caller. */
#define SUBMIT()                                                                      \
	asm volatile("syscall"                                                        \
		     : "=a"(written)                                                  \
		     : "0"(SYS_write), "D"(device), "S"(&record), "d"(sizeof(record)) \
		     : "rcx", "r11", "memory")

__attribute__((noipa)) static int check(void)
{
	return written != sizeof(record);
}

/* A record's own address takes the place of this function on its stack. */
__attribute__((noipa)) static int submit(void)
{
	SUBMIT();
	return check();
}

__attribute__((noipa)) int left(void)
{
	return submit() != 0;
}

__attribute__((noipa)) int right(void)
{
	return submit() != 0;
}

int main(int argc, char **argv)
{
	FILE *records = argc == 2 ? fopen(argv[1], "rb") : NULL;

	device = open("/dev/replay", O_WRONLY);
	if (!records || device < 0)
		return 2;
	for (long i = 0; fread(&record, sizeof(record), 1, records); i++)
		if (i % 2 ? right() : left())
			return 1;
	return 0;
}
