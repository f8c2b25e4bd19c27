/* How to get from one frame's registers to its caller's: libdw reads the rules, and we keep and run them. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { PPB_DWARF_REGISTERS = 32 };

struct ppb_cfi;

/* A thread as of some frame. Registers go by their DWARF numbers. */
struct ppb_thread {
	uint64_t registers[32];
	uint64_t known; /* a bit a register */
	uint64_t pc;
	bool interrupted; /* pc is the next instruction to run, not a return address */
	bool sp_is_bound; /* after a frame record on arm64, the real stack pointer is somewhere above ours */
	int sp, fp; /* the numbers of the stack pointer and the frame pointer */
	const uint8_t *stack;
	uint64_t stack_start, stack_size;
};

enum ppb_cfi_outcome { PPB_CFI_STEPPED, PPB_CFI_OUTERMOST, PPB_CFI_NO_RULE, PPB_CFI_FAILED };

/* .eh_frame of `fd`, and .debug_frame of `debug_fd` unless that is -1. The descriptors may then be closed. */
struct ppb_cfi *ppb_cfi_open(int fd, int debug_fd);
void ppb_cfi_close(struct ppb_cfi *cfi);

/* Moves `thread` to its caller, by the rule at `address` of the file. */
enum ppb_cfi_outcome ppb_cfi_step(struct ppb_cfi *cfi, uint64_t address, struct ppb_thread *thread);

bool ppb_thread_read(const struct ppb_thread *thread, uint64_t address, uint64_t *word);
