/* The compact unwinding rules, and the state of a walk that follows them. BPF code, C and Python all read this. */
#pragma once

#define PPB_USER_FRAMES 1024
#define PPB_STACK_WORDS 1200 /* a count, the kernel's frames, the user's frames and the markers between them */
#define PPB_STACK_COPY 32768
#define PPB_STACK_PAGE 4096 /* the stack is read in pieces of this size, which divides every page size */
#define PPB_NODE_ROWS 336 /* as many as fit in the 4 KiB that the kernel allocates for an element of a hash map */
#define PPB_FIRST_NODE 3 /* nodes are numbered from here on, and no number is used twice */
#define PPB_KNOWN_CODE 16
#define PPB_WANTED_FILES 64
#define PPB_TAIL_WORDS 64
#define PPB_SLOT_LOST 0xffff
#define PPB_LARGE_TOP 0x40000

/* How to find a frame's CFA, which is its caller's stack pointer, and its return address. */
enum ppb_rule_kind {
	PPB_RULE_NONE, /* the file has no rule here, so the frame pointer is all there is */
	PPB_RULE_PLAIN, /* the CFA is base + offset */
	PPB_RULE_LARGE, /* the CFA is base + 8 * offset. On arm64 the slots count down from PPB_LARGE_TOP above base */
	PPB_RULE_INDIRECT, /* the CFA is stored at base + offset, as gcc does when it realigns the stack */
	PPB_RULE_SAVED_SP, /* the CFA is 8 more than what is stored at base + offset, as in OpenSSL's assembly */
	PPB_RULE_RETURN_IN_BASE, /* the CFA is sp + offset, and base holds the return address, as in vfork */
	PPB_RULE_FRAME_RECORD, /* the frame pointer points at the caller's frame pointer and the return address */
	PPB_RULE_SIGNAL, /* the stack pointer points at the kernel's signal frame */
	PPB_RULE_OUTERMOST, /* a thread begins here */
	PPB_RULE_DEAD_END, /* there are callers, but no way to find them */
	PPB_RULE_ELSEWHERE, /* only libdw can follow this rule, on a copy of the stack */
	PPB_RULE_NODE /* not a rule: the two slots hold the number of the node that has it */
};

/*
 * Besides the stack pointer, a walk keeps track of two registers: the frame pointer, and an "other" one. That is
 * the link register on arm64. On x86-64 it is rbx, which the dynamic loader's lazy binding keeps its CFA in.
 *
 * A slot says how many words below the CFA the caller's value is saved. It is 0 if the register still has it.
 */
struct ppb_rule {
	int offset : 22;
	unsigned int kind : 4;
	unsigned int base : 5; /* a DWARF register number */
	unsigned int from_fp : 1; /* the slots count down from the word above the one that the frame pointer points at */
	unsigned short fp_slot, other_slot;
};

/* Part of one file's table, which is a B-tree. A rule holds from its offset in the file up to the next offset. */
struct ppb_rule_node {
	unsigned int offsets[PPB_NODE_ROWS];
	unsigned long long rules[PPB_NODE_ROWS];
};

/* One version of one file, in terms that both the kernel's inode and stat give. All zeros stand for the vdso. */
struct ppb_file_key {
	unsigned long long inode, size, ctime;
};

/* What walks tell Python. */
struct ppb_walk_news {
	unsigned long long wanted_any; /* first, because the drain watches it */
	unsigned long long copied, met_32_bits;
	unsigned long long tail_count;
	struct ppb_file_key wanted[PPB_WANTED_FILES]; /* files without a table, by their inode numbers */
};

/* A piece of a stack that is too deep for the key of a count. `outer` is the number of the next piece, or 0. */
struct ppb_stack_tail {
	unsigned long long outer, words[PPB_TAIL_WORDS];
};

/* A register of a caller. It is read from the stack only if a rule needs it: until then `at` is its address. */
struct ppb_saved {
	unsigned long long value, at;
};

struct ppb_frame {
	unsigned long long pc, sp;
	struct ppb_saved fp, other;
	unsigned long long returns; /* 1 if pc is a return address, 0 if it is the next instruction to run */
	unsigned long long sp_is_bound; /* after a frame record on arm64, the real sp is somewhere above `sp` */
	unsigned long long registers[34]; /* as in struct pt_regs; they are this frame's unless it `returns` */
};

/* One mapping of code. An address plus the bias is an offset in the file whose table begins at node `root`. */
struct ppb_code {
	unsigned long long start, size, bias, root;
	unsigned long long salt; /* an address plus this is a place, which no other file's address gives */
};

enum ppb_walk_end { PPB_WALK_TRUNCATED, PPB_WALK_WHOLE, PPB_WALK_NEEDS_COPY };

struct ppb_walk {
	struct ppb_frame frame;
	unsigned long long end; /* an enum ppb_walk_end */
	unsigned long long guessed; /* the frame was found by the frame pointer of code without rules */
	unsigned long long limit; /* the index in the chain at which there is no more room for frames */
	unsigned long long user_start; /* the index in the chain of the marker that opens the user's frames */
	unsigned long long rule, base, word; /* on their way between functions, where the verifier cannot see them */
	struct ppb_code code; /* where the frame is */

	/* Mappings that earlier frames were in. They hold for as long as this process's mappings do not change. */
	unsigned long long mm, birth, version, known_count;
	struct ppb_code known[PPB_KNOWN_CODE];

	/* Part of one page of the stack, each byte at its offset in that page. */
	unsigned long long window_start, window_size, stack_top;
	unsigned char window[PPB_STACK_PAGE];
};
