/* Page faults in `render`, under frames that are hard to unwind. Each argument is a step, and faults once unless noted.
 *
 *     alloca, realigned, huge   under a function with such a frame
 *     altstack                  in a signal handler on an alternate stack, which interrupts `send_signal`
 *     context                   in a coroutine of makecontext
 *     jit, astray               under generated code that keeps the frame pointer, or overwrites it
 *     bare                      under assembly without rules, which has no frame record of its own
 *     deep N                    under N calls of `descend`
 *     plugin PATH N             N times under `enter` of a library, which is loaded before and closed after
 *     exec                      runs the remaining arguments, after a fork
 *     step                      once for each instruction of `stepped` and its callees (x86-64), and prints how many
 *     wait                      prints a line, and reads one
 *
 * With -DFRAME=BYTES this is the library.
 */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define APART __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

#ifdef FRAME

APART void enter(void (*callback)(void))
{
	char room[FRAME];

	KEEP(room);
	callback();
}

#else

#define ARENA ((char *)0x2000000000)
#define ARENA_SIZE (1 << 30)

static char *next = ARENA, other_stack[1 << 17];
static volatile int size = 100, steps;

APART void render(void)
{
	*(volatile char *)next = 1;
	next += 1 << 16;
}

APART void with_alloca(void (*callback)(void))
{
	KEEP(alloca(size));
	callback();
}

/* An array of variable size beside an overaligned one makes gcc keep the CFA in memory. */
APART void realigned(void (*callback)(void))
{
	char aligned[64] __attribute__((aligned(64))), variable[size];

	KEEP(aligned);
	KEEP(variable);
	callback();
}

APART void huge(void)
{
	char room[3 << 20];

	KEEP(room);
	render();
}

APART void descend(int depth)
{
	depth > 1 ? descend(depth - 1) : render();
}

APART void handler(int number)
{
	(void)number;
	steps++;
	render();
}

APART void send_signal(void)
{
	sigaltstack(&(stack_t){ .ss_sp = other_stack, .ss_size = sizeof(other_stack) }, NULL);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_ONSTACK }, NULL);
	raise(SIGUSR1);
}

APART void coroutine(void)
{
	render();
}

APART void switch_context(void)
{
	static ucontext_t home, away;

	getcontext(&away);
	away.uc_stack = (stack_t){ .ss_sp = other_stack, .ss_size = sizeof(other_stack) };
	away.uc_link = &home;
	makecontext(&away, coroutine, 0);
	swapcontext(&home, &away);
}

/* Each calls its argument. None has unwinding rules, and the first two are run from a copy. */
#ifdef __x86_64__
__asm__(".text\n"
	"framed: push %rbp; mov %rsp, %rbp; sub $32, %rsp; call *%rdi; leave; ret\n"
	"unframed: push %rbp; lea -64(%rsp), %rbp; call *%rdi; pop %rbp; ret\n"
	".type bare, @function; bare: push %rax; call *%rdi; pop %rax; ret; .size bare, . - bare\n");
#else
__asm__(".text; .balign 4\n"
	"framed: stp x29, x30, [sp, -48]!; mov x29, sp; blr x0; ldp x29, x30, [sp], 48; ret\n"
	"unframed: stp x29, x30, [sp, -16]!; sub x29, sp, 64; blr x0; ldp x29, x30, [sp], 16; ret\n"
	".type bare, @function; bare: str x30, [sp, -16]!; blr x0; ldr x30, [sp], 16; ret; .size bare, . - bare\n");
#endif
#define OWN __attribute__((visibility("hidden")))
extern OWN const char framed[], unframed[];
OWN void bare(void (*callback)(void));

APART void generate(const char *model, void (*callback)(void))
{
	char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

#ifdef __aarch64__ /* There a frame record does not give the caller's stack pointer, so the caller needs one too. */
	KEEP(__builtin_frame_address(0));
#endif
	KEEP(model);
	memcpy(code, model, 64);
	__builtin___clear_cache(code, code + 64);
	((void (*)(void (*)(void)))code)(callback);
}

/* It has a frame record, which a walk from `bare` takes for that function's own. */
APART void call_bare(void)
{
	KEEP(alloca(size));
	bare(render);
}

APART void use_plugin(const char *path, int count)
{
	void *library = dlopen(path, RTLD_NOW);

	if (!library)
		exit(2);
	while (count--)
		((void (*)(void (*)(void)))dlsym(library, "enter"))(render);
	dlclose(library);
}

#ifdef __x86_64__
/* Its call binds lazily the first time, and goes straight through the PLT the second. */
APART void innermost(void)
{
	size += getppid() < 0;
}

APART void stepped(void)
{
	sigaction(SIGTRAP, &(struct sigaction){ .sa_handler = handler }, NULL);
	/* The flags are saved and restored in a function of their own, with rules for each instruction. */
	void set_trap_flag(long) OWN;
	set_trap_flag(0x100);
	with_alloca(innermost);
	realigned(innermost);
	set_trap_flag(0);
	printf("%d\n", steps);
}

__asm__(".text; set_trap_flag: .cfi_startproc; push %rdi; .cfi_adjust_cfa_offset 8; popf; .cfi_adjust_cfa_offset -8\n"
	"ret; .cfi_endproc\n");
#endif

int main(int argc, char **argv)
{
	if (mmap(ARENA, ARENA_SIZE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != ARENA)
		return 1;
	madvise(ARENA, ARENA_SIZE, MADV_NOHUGEPAGE);
	for (int i = 1; i < argc; i++) {
#define IS(name) (!strcmp(argv[i], name))
		if (IS("alloca")) {
			with_alloca(render);
		} else if (IS("realigned")) {
			realigned(render);
		} else if (IS("huge")) {
			huge();
		} else if (IS("altstack")) {
			send_signal();
		} else if (IS("context")) {
			switch_context();
		} else if (IS("jit") || IS("astray")) {
			generate(IS("jit") ? framed : unframed, render);
		} else if (IS("bare")) {
			call_bare();
		} else if (IS("deep")) {
			descend(atoi(argv[++i]));
		} else if (IS("plugin")) {
			use_plugin(argv[i + 1], atoi(argv[i + 2]));
			i += 2;
		} else if (IS("exec")) {
			if (!fork())
				execv(argv[i + 1], argv + i + 1);
			return wait(&i) < 0 || i;
#ifdef __x86_64__
		} else if (IS("step")) {
			stepped();
#endif
		} else if (IS("wait")) {
			if (write(1, "\n", 1) != 1 || getchar() == EOF)
				return 0;
		} else {
			return 3;
		}
	}
	return 0;
}

#endif
