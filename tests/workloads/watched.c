/*
 * Writes 1 to N into `counter` and counts the SIGUSR1s that it gets.
 * Usage: watched write N | threads N | small N | read N | wait N
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

volatile long counter;
volatile long pair[2] = {1, 1};
volatile int narrow __attribute__((aligned(8))) = -1, neighbour = -1;
static volatile sig_atomic_t signals, misplaced;
static long writes;

static void on_signal(int number)
{
	(void)number;
	signals++;
	misplaced += counter % 1000 != 0;
}

__attribute__((noipa)) void store(long value)
{
	counter = value;
}

static void *write_all(void *unused)
{
	for (long i = 1; i <= writes; i++)
		store(i);
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t threads[4];
	long sum = 0;

	if (argc != 3)
		return 2;
	writes = atol(argv[2]);
	signal(SIGUSR1, on_signal);
	if (!strcmp(argv[1], "threads")) {
		for (int i = 0; i < 4; i++)
			pthread_create(&threads[i], NULL, write_all, NULL);
		for (int i = 0; i < 4; i++)
			pthread_join(threads[i], NULL);
	} else if (!strcmp(argv[1], "small")) {
		for (long i = 1; i <= writes; i++)
			narrow = neighbour = pair[0] = pair[1] = i;
	} else if (!strcmp(argv[1], "read")) {
		for (long i = 1; i <= writes; i++)
			sum += counter;
		counter = sum;
	} else if (!strcmp(argv[1], "wait")) {
		printf("%p\n", (void *)&counter);
		fflush(stdout);
		getchar();
		write_all(NULL);
	} else {
		write_all(NULL);
	}
	printf("%d signals, %d misplaced\n", signals, misplaced);
	return 0;
}
