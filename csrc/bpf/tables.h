/* SPDX-License-Identifier: MIT */
/*
 * From an address of code to its unwinding rule.
 *
 * The kernel's own mappings say which file an address is in, and tables go by file and offset. So nothing is kept
 * for a process, a fork or an exec needs no help from Python, and no rule can outlive the mapping that it is for.
 */
#pragma once

#include "mappings.h"

#define VM_EXEC 0x4
#define VM_MAYSHARE 0x80
#define CACHED_RULES (1 << 15)
#define GOLDEN_RATIO 0x9e3779b97f4a7c15 /* its first 2^31 multiples are more than 4 GiB apart */
#define MAX_TABLE_HEIGHT 3
#define NANOSECONDS 1000000000ULL
#define CTIME_QUERIED (1U << 31) /* a flag that Linux 6.13 keeps in i_ctime_nsec */

/* In place of the root of a table. */
enum { NO_TABLE_YET, GENERATED_CODE, SPECIAL_CODE };
_Static_assert(SPECIAL_CODE < PPB_FIRST_NODE, "these are not the numbers of nodes");

MAP(files, HASH, struct ppb_file_key, __u64, 1);
MAP(nodes, HASH, __u32, struct ppb_rule_node, 1);
MAP(news, ARRAY, __u32, struct ppb_walk_news, 1);

/*
 * The rules at recently seen places, for all CPUs and events. `check` mixes the place with the rule, so an entry
 * that two writers have torn matches nothing, and no lock is needed.
 */
static volatile struct cached_rule {
	__u64 check, rule;
} cached_rules[CACHED_RULES];

union rule_word {
	struct ppb_rule rule;
	__u64 word;
};

static __always_inline __u64 word_of(struct ppb_rule rule)
{
	return (union rule_word){ rule }.word;
}

static __always_inline struct ppb_rule rule_of(__u64 word)
{
	return (union rule_word){ .word = word }.rule;
}

#define RULE(...) word_of((struct ppb_rule){ __VA_ARGS__ })

static __always_inline struct ppb_walk_news *get_news(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&news, &zero);
}

static __always_inline __u64 ctime_of(struct inode___ppb *inode)
{
	if (bpf_core_field_exists(inode->i_ctime_sec))
		return GET(inode, i_ctime_sec) * NANOSECONDS + (GET(inode, i_ctime_nsec) & ~CTIME_QUERIED);
	if (bpf_core_field_exists(inode->__i_ctime))
		return GET(inode, __i_ctime.tv_sec) * NANOSECONDS + GET(inode, __i_ctime.tv_nsec);
	return GET(inode, i_ctime.tv_sec) * NANOSECONDS + GET(inode, i_ctime.tv_nsec);
}

/* The root of the table for a mapping of code. If there is none yet, this asks Python for it. */
static __always_inline __u64 root_for(struct ppb_cpu *cpu, struct vm_area_struct___ppb *vma)
{
	struct file___ppb *file = GET(vma, vm_file);
	struct ppb_file_key key = {};
	struct ppb_walk_news *shared;
	__u64 *root;

	/* No loader shares a mapping of code, but a JIT does if it writes through a second one. */
	if (GET(vma, vm_flags) & VM_MAYSHARE)
		return GENERATED_CODE;
	if (file) {
		struct inode___ppb *inode = GET(file, f_inode);

		/* overlayfs may put a layer's number in the upper bits of the inode number that stat reports. */
		key = (struct ppb_file_key){ (__u32)GET(inode, i_ino), GET(inode, i_size), ctime_of(inode) };
		if (!key.size) /* such as /dev/zero */
			return GENERATED_CODE;
	} else if (GET(vma, vm_start) != number(cpu, ppb__task()->mm->context.vdso)) {
		/* The kernel's own mapping is where a uprobe single-steps an instruction, away from its function. */
		return GET(vma, vm_ops) ? SPECIAL_CODE : GENERATED_CODE;
	}
	if ((root = bpf_map_lookup_elem(&files, &key)))
		return *root;
	if ((shared = get_news())) {
		shared->wanted[key.inode % PPB_WANTED_FILES] = key;
		shared->wanted_any = true;
	}
	return NO_TABLE_YET;
}

/* Forgets the mappings that earlier walks found, unless they are this process's and it has changed none since. */
static __always_inline void check_known_code(struct ppb_cpu *cpu, struct task_struct___ppb *task)
{
	struct ppb_walk *walk = &cpu->walk;
	__u64 mm = number(cpu, task->mm), birth = task->group_leader->start_time, version;

	if (!mappings_version(task, &version) || walk->version != version || walk->mm != mm || walk->birth != birth)
		walk->known_count = 0;
	walk->mm = mm;
	walk->birth = birth;
	walk->version = version;
	walk->code.size = 0;
}

/* Makes walk->code the mapping that holds the address. Returns false if that is not code. */
static __noinline bool enter_code(struct ppb_cpu *cpu, __u64 address)
{
	struct ppb_walk *walk = &cpu->walk;
	struct vm_area_struct___ppb *vma;
	__u64 found;

	_Pragma("nounroll") for (__u64 i = 0; i < PPB_KNOWN_CODE && i < *(volatile __u64 *)&walk->known_count; i++) {
		if (address - walk->known[i].start < walk->known[i].size) {
			walk->code = walk->known[i];
			return true;
		}
	}
	found = walk_tree(cpu, address);
	if (found <= UNSURE) {
		/* If the tree changed under us, the rest of the stack can still be unwound from a copy. */
		walk->code = (struct ppb_code){ .root = NO_TABLE_YET };
		return found;
	}
	vma = AS(struct vm_area_struct___ppb, found);
	if (!(GET(vma, vm_flags) & VM_EXEC))
		return false;
	walk->code.start = GET(vma, vm_start);
	walk->code.size = GET(vma, vm_end) - walk->code.start;
	walk->code.bias = (GET(vma, vm_pgoff) << page_shift) - walk->code.start;
	walk->code.root = root_for(cpu, vma);
	walk->code.salt = walk->code.bias + walk->code.root * GOLDEN_RATIO;
	if (walk->code.root != NO_TABLE_YET)
		walk->known[walk->known_count++ % PPB_KNOWN_CODE] = walk->code;
	return true;
}

/* `step` if the row that far on begins at or before the offset, else 0. A branch would double the verifier's paths. */
static __always_inline __u64 advance(const struct ppb_rule_node *node, __u64 row, __u64 step, __u64 offset)
{
	__u64 passed = node->offsets[row + step] - offset - 1;

	asm volatile("%0 >>= 63" : "+r"(passed));
	return passed * step;
}

/* Puts the rule at an offset of the current code in walk->rule. Returns whether a table had it. */
static __noinline bool search_table(struct ppb_walk *walk, __u64 offset)
{
	__u32 id = walk->code.root;

	walk->rule = id == GENERATED_CODE ? RULE(.kind = PPB_RULE_NONE) :
		     id == SPECIAL_CODE  ? RULE(.kind = PPB_RULE_DEAD_END) :
					    RULE(.kind = PPB_RULE_ELSEWHERE);
	if (id <= SPECIAL_CODE || offset >= 0xffffffff)
		return false;
	_Pragma("nounroll") for (int height = 0; height < MAX_TABLE_HEIGHT; height++) {
		const struct ppb_rule_node *node = bpf_map_lookup_elem(&nodes, &id);
		__u64 row, word;

		if (!node)
			break;
		row = advance(node, 0, PPB_NODE_ROWS - 256, offset);
		_Pragma("unroll") for (__u64 step = 128; step; step /= 2)
			row += advance(node, row, step, offset);
		word = node->rules[row];
		if (rule_of(word).kind != PPB_RULE_NODE) {
			walk->rule = word;
			return true;
		}
		id = word >> 32;
	}
	walk->known_count = 0; /* the table has been released, and the file may have a new one */
	return false;
}

/* Neighbouring places get neighbouring entries, which spares the CPU's caches. */
static __always_inline volatile struct cached_rule *cache_entry(const struct ppb_walk *walk, __u64 address)
{
	return &cached_rules[(address + walk->code.salt) / 4 % CACHED_RULES];
}

static __always_inline __u64 place_of(const struct ppb_walk *walk, __u64 address)
{
	return (address + walk->code.salt) * 0x61c88647;
}

/* Returns whether the cache has the rule at an address of the current code. */
static __always_inline bool recall_rule(const struct ppb_walk *walk, __u64 address, __u64 *rule)
{
	volatile struct cached_rule *entry = cache_entry(walk, address);

	*rule = entry->rule;
	return (entry->check ^ *rule) == place_of(walk, address);
}

/* Puts the rule at an address of the current code in walk->rule. */
static __always_inline void find_rule(struct ppb_walk *walk, __u64 address)
{
	if (!recall_rule(walk, address, &walk->rule) && search_table(walk, address + walk->code.bias)) {
		volatile struct cached_rule *entry = cache_entry(walk, address);

		entry->rule = walk->rule;
		entry->check = walk->rule ^ place_of(walk, address);
	}
}
