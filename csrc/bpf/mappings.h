/* SPDX-License-Identifier: MIT */
/*
 * Finds the mapping that holds an address of the current process.
 *
 * This walks the process's maple tree of mappings, as the kernel's own lockless readers do. bpf_find_vma takes
 * microseconds, and fails whenever another thread holds the mmap lock.
 */
#pragma once

extern void *bpf_rdonly_cast(const void *pointer, __u32 btf_id) __ksym __weak;

#define DIRECT_CAST bpf_core_enum_value_exists(enum special_kfunc_type___ppb, KF_bpf_rdonly_cast___ppb)
#define AS(type, address) \
	((type *)(DIRECT_CAST ? bpf_rdonly_cast((void *)(address), bpf_core_type_id_kernel(type)) : (void *)(address)))
#define GET(pointer, member)                                              \
	({                                                                \
		__auto_type base = (pointer);                             \
		DIRECT_CAST ? base->member : BPF_CORE_READ(base, member); \
	})
#define MAPLE(kind) bpf_core_enum_value(enum maple_type___ppb, maple_##kind##_64___ppb)

#define MAX_TREE_HEIGHT 8 /* a million mappings, even in half-empty nodes */
#define UNSURE 1 /* in place of a mapping: the tree changed as we read it */

const volatile __u32 page_shift = 12;

/* A pointer as a number, whose bits the verifier lets us use. */
static __always_inline __u64 number(struct ppb_cpu *cpu, const void *pointer)
{
	volatile __u64 *word = &cpu->scalar;

	*word = (__u64)pointer;
	return *word;
}

/* Spelled out, since each load needs a constant index to be relocated and verified. */
#define TRY(i) GET(node, pivot[i]) >= address ? number(cpu, GET(node, slot[i])) :
#define TRY_9 TRY(0) TRY(1) TRY(2) TRY(3) TRY(4) TRY(5) TRY(6) TRY(7) TRY(8)
#define TRY_15 TRY_9 TRY(9) TRY(10) TRY(11) TRY(12) TRY(13) TRY(14)

/* The slot of the first pivot at or above the address. The last slot has no pivot. A dead node is its own parent. */
#define DESCEND(type, pivots)                                                   \
	({                                                                      \
		type *node = AS(type, entry & ~255ULL);                         \
		__u64 child = TRY_##pivots number(cpu, GET(node, slot[pivots])); \
		if ((number(cpu, GET(node, parent)) ^ entry) < 256)             \
			return UNSURE;                                          \
		child;                                                          \
	})

static __noinline __u64 walk_tree(struct ppb_cpu *cpu, __u64 address)
{
	struct mm_struct___ppb *mm = ppb__task()->mm;
	struct vm_area_struct___ppb *vma;
	__u64 entry;

	if (!mm || !(entry = number(cpu, mm->mm_mt.ma_root)))
		return 0;
	_Pragma("nounroll") for (int height = 0; height < MAX_TREE_HEIGHT; height++) {
		__u64 kind = entry >> 3 & 15;

		if (kind == MAPLE(arange)) {
			entry = DESCEND(struct maple_arange_64___ppb, 9);
			continue;
		}
		if (kind != MAPLE(range) && kind != MAPLE(leaf))
			break;
		entry = DESCEND(struct maple_range_64___ppb, 15);
		if (kind == MAPLE(range))
			continue;
		if (!entry)
			return 0;
		vma = AS(struct vm_area_struct___ppb, entry);
		if (GET(vma, vm_start) <= address && address < GET(vma, vm_end) &&
		    number(cpu, GET(vma, vm_mm)) == number(cpu, mm))
			return entry;
		break;
	}
	return UNSURE;
}

/* The address of the vm_area_struct that holds `address`; 0 if none does; or UNSURE. */
static __always_inline __u64 find_mapping(struct ppb_cpu *cpu, __u64 address)
{
	__u64 found = walk_tree(cpu, address);

	return found == UNSURE ? walk_tree(cpu, address) : found;
}

/*
 * Gives a number that changes whenever the task's mappings may have, and returns false if the kernel has none.
 * mm_lock_seq changes whenever a writer releases the mmap lock (commit 5e31275cc997).
 */
static __always_inline bool mappings_version(struct task_struct___ppb *task, __u64 *version)
{
	struct mm_struct___ppb *mm = task->mm;
	struct mm_struct___ppb_seqcount *newer = (void *)mm;

	*version = task->self_exec_id << 32;
	if (mm && bpf_core_field_exists(newer->mm_lock_seq.sequence))
		*version |= newer->mm_lock_seq.sequence;
	else if (mm && bpf_core_field_exists(mm->mm_lock_seq))
		*version |= (__u32)mm->mm_lock_seq;
	else
		return false;
	return true;
}
