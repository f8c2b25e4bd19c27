/* SPDX-License-Identifier: MIT */
/*
 * Tells apart the counts of stacks that have the same addresses in different files, as when two plugins are loaded
 * in turn at one address.
 */
#pragma once

static __always_inline void add_to_hash(struct ppb_files *files, __u64 word)
{
	files->hash = (files->hash ^ word) * 0x9e3779b97f4a7c15;
	files->hash ^= files->hash >> 32;
}

/* Adds the file under one word of the chain. Most frames are in the same mapping as the frame before them. */
static long note_file(__u32 index, struct ppb_cpu **held)
{
	struct ppb_cpu *cpu = *held;
	struct ppb_files *files = &cpu->files;
	__u64 address = cpu->chain[1 + at_most(index, sizeof(cpu->chain) / 8 - 2)], found;
	struct vm_area_struct___ppb *vma;
	struct inode___ppb *inode;
	struct file___ppb *file;

	if (address >> 63 || (files->start <= address && address < files->end))
		return 0;
	found = find_mapping(cpu, address);
	if (found <= UNSURE)
		return 0;
	vma = AS(struct vm_area_struct___ppb, found);
	files->start = GET(vma, vm_start);
	files->end = GET(vma, vm_end);
	if (!(file = GET(vma, vm_file)))
		return 0;
	/* The generation differs when a file that was built again has the inode number of the old one. */
	inode = GET(file, f_inode);
	add_to_hash(files, GET(inode, i_size) << 32 ^ GET(inode, i_ino));
	add_to_hash(files, GET(inode, i_generation));
	add_to_hash(files, address - files->start + (GET(vma, vm_pgoff) << page_shift));
	return 0;
}

/* Mixes the files that the frames of cpu->chain are in into the word of the key at offset `at`. */
ROUTINE note_files(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, __u64 at)
{
	struct ppb_cpu *held = cpu;

	(void)ctx;
	cpu->files.hash = cpu->files.end = 0;
	bpf_loop(cpu->chain[0], note_file, &held, 0);
	*section_at(cpu, at) ^= cpu->files.hash;
	return 0;
}
