/* Faults a known number of times in known functions, on pages of an arena at a fixed address.
 * The arguments are a script of the steps in main(). Built with -DPLUGIN=name it is a library instead. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define APART __attribute__((noipa))
#define INLINED static inline __attribute__((always_inline))
#define TOUCH(pages, count) for (long i = 0; i < (count); i++) ((volatile char *)(pages))[i * PAGE] = 1
#define NO_TAIL_CALL __asm__ volatile("")

#ifdef PLUGIN

char plugin_table[64 * PAGE] __attribute__((aligned(PAGE)));
static APART void PLUGIN(char *pages, long count) { TOUCH(pages, count); }
void enter(char *pages, long count) { PLUGIN(pages ? pages : plugin_table + PAGE, count); NO_TAIL_CALL; }

#else

#ifndef PARSE
#define PARSE parse_header
#endif
#define ARENA ((char *)0x2000000000)

typedef void toucher(char *pages, long count);
char table[256 * PAGE] __attribute__((aligned(PAGE)));
static char *next_page = ARENA;
static long amount;

static char *take(long count) { return (next_page += count * PAGE) - count * PAGE; }

APART void PARSE(char *pages, long count) { TOUCH(pages, count); }
APART void render(char *pages, long count) { TOUCH(pages, count); }

INLINED void innermost(char *pages, long count) { TOUCH(pages, count); } /* line: innermost */
INLINED void middle(char *pages, long count) { innermost(pages, count); } /* line: middle */
APART void outer(char *pages, long count) { middle(pages, count); } /* line: outer */

APART void descend(long depth, long bytes)
{
	volatile char room[bytes];
	room[0] = 0;
	if (depth > 1)
		descend(depth - 1, bytes);
	else
		render(take(amount), amount);
	room[0]++;
}

/* The way down spells the page's number, so each sample says which stack it must have. */
APART void one(long number, int bits);
APART void zero(long number, int bits);
INLINED void spell(long number, int bits)
{
	if (bits)
		(number >> (bits - 1) & 1 ? one : zero)(number, bits - 1);
	else
		render(ARENA + number * PAGE, 1);
	NO_TAIL_CALL;
}
APART void one(long number, int bits) { spell(number, bits); }
APART void zero(long number, int bits) { spell(number, bits); }

APART void handler(int number) { (void)number; render(take(amount), amount); NO_TAIL_CALL; }
APART int compare(const void *a, const void *b) { render(take(amount), amount); return a < b; }
APART void grow_stack(long count) { char room[(count + 64) * PAGE]; render(room + PAGE, count); NO_TAIL_CALL; }

static void move_to(int index)
{
	cpu_set_t allowed, only;
	CPU_ZERO(&only);
	sched_getaffinity(getppid(), sizeof(allowed), &allowed);
	index %= CPU_COUNT(&allowed);
	for (int cpu = 0; !CPU_COUNT(&only); cpu++)
		if (CPU_ISSET(cpu, &allowed) && !index--)
			CPU_SET(cpu, &only);
	sched_setaffinity(0, sizeof(only), &only);
}

static APART void use_plugin(const char *path, char *pages, int then_cpu)
{
	void *plugin = dlopen(path, RTLD_NOW);
	if (!plugin)
		exit(3);
	if (then_cpu >= 0)
		move_to(then_cpu);
	((toucher *)dlsym(plugin, "enter"))(pages, amount);
	dlclose(plugin);
}

static void *wanderer(void *path)
{
	move_to(1);
	use_plugin(path, take(amount), 0);
	return NULL;
}

static toucher *generated;

static void run_generated(void)
{
	for (long i = 0; i < amount; i++)
		generated(take(1), 1);
}

static void generate(const char *name)
{
#ifdef __x86_64__
	const uint8_t code[] = { 0xc6, 0x07, 0x01, 0xc3 }; /* movb $1, (%rdi); ret */
#else
	const uint32_t code[] = { 0x3900001f, 0xd65f03c0 }; /* strb wzr, [x0]; ret */
#endif
	char *place = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(place, code, sizeof(code));
	__builtin___clear_cache(place, place + sizeof(code));
	char path[64];
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");
	fprintf(map, "%lx %zx %s\n", (long)place, sizeof(code), name);
	fclose(map);
	generated = (toucher *)place;
	run_generated();
}

int main(int argc, char **argv)
{
	mmap(ARENA, 1L << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
	madvise(ARENA, 1L << 30, MADV_NOHUGEPAGE);
	for (char **word = argv + 1; word < argv + argc; word++) {
#define STEP(name) else if (!strcmp(*word, name))
		pthread_t thread;
		if (atol(*word)) amount = atol(*word); /* how many pages the steps after it touch */
		STEP("parse") PARSE(take(amount), amount);
		STEP("render") render(take(amount), amount);
		STEP("inline") outer(take(amount), amount);
		STEP("deep") descend(atol(*++word), 1);
		STEP("wide") descend(atol(*++word), PAGE);
		STEP("spell") for (long i = 0; i < amount; i++) spell((take(1) - ARENA) / PAGE, 16);
		STEP("signal") signal(SIGUSR1, handler), raise(SIGUSR1);
		STEP("sort") qsort((int[]){ 1, 2 }, 2, sizeof(int), compare);
		STEP("table") render(table + PAGE, amount);
		STEP("heap") render((char *)sbrk((amount + 1) * PAGE) + PAGE, amount);
		STEP("stack") grow_stack(amount);
		STEP("plugin") use_plugin(*++word, take(amount), -1);
		STEP("plugin-table") use_plugin(*++word, NULL, -1);
		STEP("wander") pthread_create(&thread, NULL, wanderer, *++word), pthread_join(thread, NULL);
		STEP("vdso") for (long i = 0; i < amount; i++) clock_getres(CLOCK_MONOTONIC, (void *)take(1));
		STEP("kernel") { if (read(open("/dev/zero", O_RDONLY), take(amount), amount * PAGE) < 0) return 4; }
		STEP("jit") generate(*++word);
		STEP("jit-again") run_generated();
		STEP("fork") { if (fork()) wait(NULL); } /* the child does the rest, and then the parent */
		STEP("exec") execv(word[1], word + 1);
		STEP("wait") { if (write(1, "\n", 1) < 0 || read(0, &thread, 1) < 0) return 5; }
		else return 2;
	}
	return 0;
}

#endif
