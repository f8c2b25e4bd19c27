/* SPDX-License-Identifier: MIT */
/*
 * Where an address lies in the sampled process: for symbol() and mapping().
 * Each routine fills in a memo, and returns whether it could. None needs the context, so what it asks about comes
 * first: there is no room for a fifth argument.
 */
#pragma once

#include "mappings.h"

#define MAX_BSS_PIECES 3
#define STACK_LEAP (64 << 20) /* the kernel keeps twice this free below a stack */
#define PATH_STEPS 8192
#define MAYBE_BACKING (3 << 24) /* FMODE_BACKING is one of these bits, by the kernel's version */

enum { UNKNOWN, KNOWN };

/* Makes the memo's answer stand for the whole of a mapping. */
static __always_inline long settle(struct ppb_memo *memo, __u64 mapping)
{
	struct vm_area_struct___ppb *vma = AS(struct vm_area_struct___ppb, mapping);

	memo->start = GET(vma, vm_start);
	memo->end = GET(vma, vm_end);
	return KNOWN;
}

/*
 * The answer is the identity of the file mapped at the address (0 for none), and address + bias the place in it.
 * A .bss is anonymous memory that continues a file's mapping, for up to `bss` bytes.
 * The identity leaves out the device, which stat reports differently on overlayfs and btrfs.
 */
ROUTINE locate_file(__u64 bss, struct ppb_memo *memo, __u64 address, struct ppb_cpu *cpu)
{
	__u64 own = find_mapping(cpu, address), found = own, first = 0;

	if (own <= UNSURE)
		return own != UNSURE;
	_Pragma("nounroll") for (int piece = 0; found; piece++) {
		struct vm_area_struct___ppb *vma = AS(struct vm_area_struct___ppb, found);
		struct file___ppb *file = GET(vma, vm_file);
		__u64 start = GET(vma, vm_start);
		struct inode___ppb *inode;

		if (file) {
			inode = GET(file, f_inode);
			memo->answer = GET(inode, i_size) << 32 | (__u32)GET(inode, i_ino);
			memo->bias = (GET(vma, vm_pgoff) << page_shift) - start;
			break;
		}
		first = first ?: start;
		if (piece == MAX_BSS_PIECES || first - start >= bss)
			break;
		found = find_mapping(cpu, start - 1);
		if (found == UNSURE)
			return UNKNOWN;
	}
	return settle(memo, own);
}

/* As /proc/PID/maps names them. */
ROUTINE in_special(__u64 region, struct ppb_memo *memo, __u64 address, struct ppb_cpu *cpu)
{
	__u64 found = find_mapping(cpu, address), start, end, is = PPB_REGION_ANON;
	struct mm_struct___ppb *mm = ppb__task()->mm;
	struct vm_area_struct___ppb *vma;

	/* The fault that grows the stack comes before the growth. */
	if (!found && mm && region == PPB_REGION_STACK)
		memo->answer = mm->start_stack - address < (mm->stack_vm << page_shift) + STACK_LEAP;
	if (found <= UNSURE)
		return found != UNSURE;
	vma = AS(struct vm_area_struct___ppb, found);
	start = GET(vma, vm_start);
	end = GET(vma, vm_end);
	if (GET(vma, vm_file))
		return settle(memo, found);
	if (start < mm->brk && end > mm->start_brk)
		is = PPB_REGION_HEAP;
	else if (start <= mm->start_stack && mm->start_stack <= end)
		is = PPB_REGION_STACK;
	else if (start == number(cpu, mm->context.vdso))
		is = PPB_REGION_VDSO;
	else if (GET(vma, vm_ops))
		return settle(memo, found);
	memo->answer = is == region;
	return settle(memo, found);
}

struct glob_job {
	struct ppb_cpu *cpu;
	const struct ppb_glob *glob;
};

static __always_inline void feed(struct ppb_glob_walk *walk, const struct ppb_glob *glob, __u8 byte)
{
	__u64 carry = 0;

	_Pragma("unroll") for (int i = 0; i < PPB_GLOB_WORDS; i++) {
		__u64 state = walk->state[i];

		walk->state[i] = ((state << 1 | carry) & glob->accepts[byte][i]) | (state & glob->stars[i]);
		carry = state >> 63;
	}
}

/* Feeds the automaton one byte of the path, or moves up to the next name or mount. */
static long glob_step(__u32 step, struct glob_job *job)
{
	struct ppb_glob_walk *walk = &job->cpu->glob_walk;
	struct dentry___ppb *dentry = (void *)walk->dentry;
	struct mount___ppb *mount = (void *)walk->mount;
	long length;

	(void)step;
	if (walk->left) {
		__u8 byte = walk->name[--walk->left & 255];

		/* A file in no folder can have a slash in its name: shared anonymous memory is "dev/zero". */
		if (byte == '/' && !job->glob->whole_path)
			return walk->done = 1;
		feed(walk, job->glob, byte);
		if (!walk->left && job->glob->whole_path)
			feed(walk, job->glob, '/');
		return 0;
	}
	if (!dentry || (walk->dentry == walk->root_dentry && walk->mount == walk->root_mount))
		return walk->done = 1;
	if (job->glob->whole_path && dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
		walk->mount = (__u64)BPF_CORE_READ(mount, mnt_parent);
		walk->dentry = walk->mount == (__u64)mount ? 0 : (__u64)BPF_CORE_READ(mount, mnt_mountpoint);
		return 0;
	}
	length = bpf_probe_read_kernel_str(walk->name, sizeof(walk->name), BPF_CORE_READ(dentry, d_name.name));
	if (length <= 0)
		return 1;
	walk->left = length - 1;
	walk->dentry = (__u64)BPF_CORE_READ(dentry, d_parent);
	if (!job->glob->whole_path || walk->dentry == (__u64)dentry)
		walk->dentry = 0;
	return 0;
}

/*
 * The path that the process opened, as file_user_path() gives it. From 6.7 a mapping on overlayfs holds the layer's
 * file, with that path stored after it. The flag's other bit has other uses, so what is there must prove to be a path.
 */
static __always_inline void user_path(struct ppb_cpu *cpu, struct file___ppb *file, __u64 *mnt, __u64 *dentry)
{
	struct backing_file___ppb *backing = (void *)number(cpu, file);

	if (bpf_core_field_exists(backing->user_path) && GET(file, f_mode) & MAYBE_BACKING) {
		struct vfsmount___ppb *user_mnt = BPF_CORE_READ(backing, user_path.mnt);
		struct dentry___ppb *user_dentry = BPF_CORE_READ(backing, user_path.dentry);
		struct super_block___ppb *sb = BPF_CORE_READ(user_dentry, d_sb);

		if (sb && sb == BPF_CORE_READ(user_mnt, mnt_sb)) {
			*mnt = (__u64)user_mnt;
			*dentry = (__u64)user_dentry;
			return;
		}
	}
	*mnt = number(cpu, GET(file, f_path.mnt));
	*dentry = number(cpu, GET(file, f_path.dentry));
}

/*
 * Whether the name of the file mapped at the address matches. As in d_path(), a path starts at the process's root.
 * Each CPU remembers its recent answers.
 */
ROUTINE in_file(const struct ppb_glob *glob, struct ppb_memo *memo, __u64 address, struct ppb_cpu *cpu)
{
	__u64 found = find_mapping(cpu, address), mnt, place, name, inode, root_mnt, root;
	__u64 mnt_offset = bpf_core_field_offset(((struct mount___ppb *)0)->mnt);
	struct fs_struct___ppb *fs = ppb__task()->fs;
	struct glob_job job = { cpu, glob };
	struct ppb_glob_answer *answer;
	struct inode___ppb *node;
	struct file___ppb *file;

	if (found <= UNSURE)
		return found != UNSURE;
	file = GET(AS(struct vm_area_struct___ppb, found), vm_file);
	if (!file)
		return settle(memo, found);
	user_path(cpu, file, &mnt, &place);
	name = GET(AS(struct dentry___ppb, place), d_name.hash_len) ^ mnt;
	root_mnt = number(cpu, fs->root.mnt);
	root = number(cpu, fs->root.dentry);
	node = GET(file, f_inode);
	inode = GET(node, i_ino);
	answer = &cpu->answers[(inode + glob->id) & 31];
	if (answer->glob != glob->id || answer->dentry != place || answer->name != name || answer->inode != inode ||
	    answer->root != (root ^ root_mnt)) {
		__builtin_memset(&cpu->glob_walk, 0, offsetof(struct ppb_glob_walk, name));
		cpu->glob_walk.state[0] = 1;
		cpu->glob_walk.dentry = place;
		cpu->glob_walk.mount = mnt - mnt_offset;
		cpu->glob_walk.root_dentry = root;
		cpu->glob_walk.root_mount = root_mnt - mnt_offset;
		bpf_loop(PATH_STEPS, glob_step, &job, 0);
		if (!cpu->glob_walk.done)
			return UNKNOWN;
		*answer = (struct ppb_glob_answer){ glob->id, place, name, inode, root ^ root_mnt, 0 };
		_Pragma("unroll") for (int i = 0; i < PPB_GLOB_WORDS; i++)
			answer->matched |= cpu->glob_walk.state[i] & glob->final[i];
	}
	memo->answer = answer->matched;
	return settle(memo, found);
}

#define REGIONS(X) X(locate_file) X(in_special) X(in_file)
