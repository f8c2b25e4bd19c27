/* burn MILLISECONDS: spends that much CPU time, half in first() and half in second(). */
#include <stdlib.h>
#include <time.h>

#define BURN_UNTIL(milliseconds)                                   \
	while (clock() < (milliseconds) * (CLOCKS_PER_SEC / 1000)) \
		for (volatile int i = 0; i < 200000; i++)

__attribute__((noipa)) void first(long end)
{
	BURN_UNTIL(end);
}

__attribute__((noipa)) void second(long end)
{
	BURN_UNTIL(end);
}

int main(int argc, char **argv)
{
	long start = clock() / (CLOCKS_PER_SEC / 1000), milliseconds = atol(argv[argc - 1]);

	first(start + milliseconds / 2);
	second(start + milliseconds);
	return 0;
}
