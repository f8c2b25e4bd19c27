/*
 * Touches one fresh page at each step, at a fixed address, and prints the pages that it touched inside the
 * gated function. Usage: gated SCENARIO
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gated.h"

static jmp_buf escape;
static pthread_barrier_t together;
static char *program;

/* Runs `body` as the gated function, or as one with the same code that is not gated. */
OPAQUE void handle(void (*body)(void))
{
	inside();
	body();
	inside();
}

OPAQUE static void nothing(void)
{
}

static void plain(void)
{
	outside();
	handle(inside);
	outside();
	handle(nothing);
	deep_outside();
}

static void meet(void)
{
	for (int i = 0; i < 20; i++) {
		pthread_barrier_wait(&together);
		inside();
	}
}

static void *thread(void *gated)
{
	outside();
	if (gated)
		handle(meet);
	for (int i = 0; !gated && i < 20; i++) {
		pthread_barrier_wait(&together);
		outside();
	}
	outside();
	return NULL;
}

static void threads(void)
{
	pthread_t ids[4];

	pthread_barrier_init(&together, NULL, 4);
	for (long i = 0; i < 4; i++)
		pthread_create(&ids[i], NULL, thread, (void *)(i % 2));
	for (int i = 0; i < 4; i++)
		pthread_join(ids[i], NULL);
}

static void recurse(void)
{
	static int depth;

	if (++depth < 1000)
		handle(recurse);
}

static void recursion(void)
{
	handle(recurse);
	deep_outside();
}

static void jump(void)
{
	longjmp(escape, 1);
}

static void jump_within(void)
{
	if (!setjmp(escape))
		handle(jump);
	inside();
}

static void jumps(void)
{
	if (!setjmp(escape))
		far_below(handle, jump);
	deep_outside();
	handle(jump_within);
	deep_outside();
}

static void *leave_thread(void *unused)
{
	handle((void (*)(void))pthread_exit);
	return unused;
}

static void *idle_thread(void *unused)
{
	deep_outside();
	return unused;
}

static void *spawn(void *(*start)(void *))
{
	pthread_t id;

	pthread_create(&id, NULL, start, NULL);
	pthread_join(id, NULL);
	return NULL;
}

static void spawn_idle(void)
{
	spawn(idle_thread);
}

/* The second thread gets the first one's stack. */
static void thread_exit(void)
{
	spawn(leave_thread);
	spawn(idle_thread);
	handle(spawn_idle);
}

static void split(void)
{
	if (fork())
		wait(NULL);
}

static void forks(void)
{
	handle(split);
	deep_outside();
}

static void replace(void)
{
	execl(program, program, "after-exec", NULL);
}

static void execs(void)
{
	handle(replace);
}

static void after_exec(void)
{
	*next_page = PAGES / 2;
	deep_outside();
	handle(inside);
}

OPAQUE void callee(void)
{
	inside();
	__asm__ volatile("");
}

OPAQUE void tail_direct(void (*unused)(void))
{
	(void)unused;
	inside();
	callee();
}

OPAQUE void tail_indirect(void (*body)(void))
{
	inside();
	body();
}

OPAQUE static void call_tail_indirect(void (*body)(void))
{
	tail_indirect(body);
	__asm__ volatile("");
}

static void tails(void)
{
	far_below(tail_direct, NULL);
	deep_outside();
	far_below(call_tail_indirect, __builtin_strcmp(MACHINE, "x86") ? nothing : callee);
	deep_outside();
}

OPAQUE __attribute__((cold)) static void rarely(void)
{
	inside();
}

static volatile int sink;

OPAQUE void with_cold_part(void (*body)(void))
{
	if (!body) {
		rarely();
		sink = 1;
		rarely();
		return;
	}
	body();
	sink = 2;
}

static void cold(void)
{
	far_below(with_cold_part, NULL);
	deep_outside();
	far_below(with_cold_part, inside);
	deep_outside();
}

OPAQUE void begin(void)
{
	sink = 3;
}

OPAQUE void end(void)
{
	sink = 4;
}

static void *marked_thread(void *unused)
{
	outside();
	begin();
	inside();
	return unused;
}

static void between(void)
{
	end();
	end();
	outside();
	begin();
	inside();
	spawn(idle_thread);
	begin();
	end();
	inside();
	end();
	outside();
	spawn(marked_thread);
	spawn(idle_thread);
	end();
	outside();
}

/* Inside the function until a byte arrives, then outside until another does. */
static void pause_here(void)
{
	char byte;

	if (write(1, "paused\n", 7) < 0 || read(0, &byte, 1) < 0)
		exit(1);
}

static void pauses(void)
{
	pause_here();
	far_below(handle, pause_here);
	pause_here();
	deep_outside();
	handle(inside);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} scenarios[] = {
		{"plain", plain}, {"threads", threads}, {"recursion", recursion}, {"longjmp", jumps},
		{"thread-exit", thread_exit}, {"fork", forks}, {"exec", execs}, {"after-exec", after_exec},
		{"tail", tails}, {"cold", cold}, {"between", between}, {"pause", pauses},
	};

	program = argv[0];
	map_pages();
	for (size_t i = 0; argc > 1 && i < sizeof(scenarios) / sizeof(*scenarios); i++) {
		if (!strcmp(argv[1], scenarios[i].name)) {
			scenarios[i].run();
			return 0;
		}
	}
	return 2;
}
