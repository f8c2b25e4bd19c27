/* SPDX-License-Identifier: MIT */
/* pyperfbpf.h's readers as routines. Each returns whether the sample has the value. */
#pragma once

#define READER(name) \
	ROUTINE read_##name(struct bpf_perf_event_data *ctx, __u64 *out) { return ppb_##name(ctx, (void *)out); }
#define READER_OF(name)                                                          \
	ROUTINE read_##name(struct bpf_perf_event_data *ctx, __u64 *out, __u64 which) \
	{                                                                        \
		return ppb_##name(ctx, which, out);                              \
	}

READER(ip) READER(addr) READER(pid) READER(tid) READER(cpu) READER(time) READER(period) READER(id)
READER(comm) READER(uid) READER(gid) READER(cgroup) READER(kernel) READER(user) READER(value)
READER(phys_addr) READER(code_pgsz) READER(data_pgsz) READER(raw_size)
READER(weight) READER(weight2) READER(weight3) READER(txn) READER(data_src)
READER_OF(reg) READER_OF(mem) READER_OF(ibs)

ROUTINE load_raw(struct bpf_perf_event_data *ctx, __u64 *out, __u64 offset, __u32 size)
{
	*out = 0;
	return ppb_raw(ctx, offset, out, size);
}

ROUTINE load_mem(struct bpf_perf_event_data *ctx, __u64 *out, __u64 address, __u32 size)
{
	*out = 0;
	return ppb_memory(ctx, address, out, size);
}

/* Tells apart the programs that one process runs in turn. */
ROUTINE read_exec_id(struct bpf_perf_event_data *ctx, __u64 *out)
{
	(void)ctx;
	*out = ppb__task()->self_exec_id;
	return true;
}

ROUTINE read_branch_from(struct bpf_perf_event_data *ctx, __u64 *out, __u64 index)
{
	struct ppb_branch branch = {};
	bool found = ppb_branches(ctx, index, &branch, 1);

	*out = branch.source;
	return found;
}

ROUTINE read_branch_to(struct bpf_perf_event_data *ctx, __u64 *out, __u64 index)
{
	struct ppb_branch branch = {};
	bool found = ppb_branches(ctx, index, &branch, 1);

	*out = branch.target;
	return found;
}

READER(branch_count)

const volatile __u32 max_frames = PPB_MAX_FRAMES; /* or the kernel's limit, if that is lower */

/* Appends one context's frames to the `used` words of the chain. */
static __always_inline __u64 unwind(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, __u64 used,
				    __u64 context)
{
	__u64 *words = cpu->chain + 1 + at_most(used, PPB_MAX_FRAMES + 1);
	__u64 room = at_most(PPB_MAX_FRAMES - (used ? used - 1 : 0), PPB_MAX_FRAMES);
	long bytes = bpf_get_stack(ctx, words + 1, room * 8, context == CONTEXT_USER ? BPF_F_USER_STACK : 0);

	if (bytes <= 0)
		return used;
	words[0] = context;
	return used + 1 + bytes / 8UL;
}

static long find_user_marker(__u32 index, struct ppb_cpu **held)
{
	struct ppb_cpu *cpu = *held;

	if (cpu->chain[1 + at_most(index, PPB_CHAIN_WORDS - 2)] == CONTEXT_USER)
		return 1;
	cpu->scalar++;
	return 0;
}

/*
 * Makes the sample's ip the leaf of the `used` words in cpu->chain, which were copied from `taken`, and returns
 * their new number. A precise event's driver takes the chain where the interrupt landed, which is a little past
 * the instruction that it measured. `from_ip` in symbols/stacks/chains.py gives the rules.
 */
static __always_inline __u64 start_at_ip(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, const __u64 *taken,
					 __u64 used)
{
	__u64 ip, context, skipped, most = PPB_CHAIN_WORDS - 3;
	struct ppb_cpu *held = cpu;
	bool cut;

	ppb_ip(ctx, &ip);
	context = ip >> 63 ? CONTEXT_KERNEL : CONTEXT_USER;
	if (cpu->chain[1] == CONTEXT_USER && context == CONTEXT_KERNEL) {
		used = at_most(used, most);
		bpf_probe_read_kernel(cpu->chain + 3, used * 8, taken);
		used += 2;
	} else if (cpu->chain[1] == CONTEXT_KERNEL && context == CONTEXT_USER) {
		cpu->scalar = 0;
		bpf_loop(used, find_user_marker, &held, 0);
		skipped = cpu->scalar;
		cut = used >= max_frames + 2 || used < skipped + 2;
		used = at_most(used < skipped + 2 ? 2 : used - skipped, most + 1);
		bpf_probe_read_kernel(cpu->chain + 1, used * 8, taken + skipped);
		cpu->chain[1 + used] = CONTEXT_USER;
		used += cut;
	} else if (cpu->chain[1] != context) {
		return used;
	}
	cpu->chain[1] = context;
	cpu->chain[2] = ip;
	return used;
}

/*
 * Puts the call chain in cpu->chain as perf records it, a count first, and the count in *out. An event that
 * records call chains has taken this one already. Unwinding again could overwrite it; and on Linux 6.1,
 * bpf_get_stack would follow an uninitialised pointer if it has not.
 */
ROUTINE read_chain(struct bpf_perf_event_data *ctx, __u64 *out, struct ppb_cpu *cpu)
{
	struct perf_callchain_entry___ppb *taken;
	struct perf_sample_data___ppb *data;
	__u64 used = 0, in_kernel;

	if (!ppb__asked(ctx, PPB__SAMPLE_CALLCHAIN)) {
		if (ppb_kernel(ctx, &in_kernel) && in_kernel)
			used = unwind(ctx, cpu, used, CONTEXT_KERNEL);
		used = unwind(ctx, cpu, used, CONTEXT_USER);
	} else if (ppb__filled(data = ppb__data(ctx), PPB__SAMPLE_CALLCHAIN) && (taken = BPF_CORE_READ(data, callchain))) {
		used = at_most(BPF_CORE_READ(taken, nr), PPB_CHAIN_WORDS - 1);
		if (bpf_probe_read_kernel(cpu->chain + 1, used * 8, (__u64 *)taken + 1))
			used = 0;
		if (used > 1)
			used = start_at_ip(ctx, cpu, (__u64 *)taken + 1, used);
	}
	*out = cpu->chain[0] = used;
	return used != 0;
}

#define FRAMES_PER_CALL 16

/*
 * Moves cpu->search on to the next frame that may match, puts its address in *out, and returns an enum ppb_found. A
 * return address is moved back into its call. Most frames are passed over here, which costs far less than testing.
 */
ROUTINE next_frame(struct bpf_perf_event_data *ctx, __u64 *out, struct ppb_cpu *cpu)
{
	struct ppb_search *search = &cpu->search;
	__u64 first = at_most(search->next, PPB_STACK_WORDS - 1 - FRAMES_PER_CALL), left = cpu->chain[0] - first, i;
	const __u64 *before = cpu->chain + first;

	(void)ctx;
	if (search->next >= cpu->chain[0])
		return PPB_FOUND_END;
	_Pragma("unroll") for (i = 0; i < FRAMES_PER_CALL; i++) {
		__u64 word = before[i + 1];

		if (i == left)
			return PPB_FOUND_END;
		if (word < FIRST_CONTEXT && word <= search->highest &&
		    (word - search->start >= search->size || word - search->but_start < search->but_size)) {
			*out = word - ((i || first) && before[i] < FIRST_CONTEXT);
			search->next = first + i + 1;
			return PPB_FOUND_FRAME;
		}
	}
	search->next = first + FRAMES_PER_CALL;
	return PPB_FOUND_NOTHING_YET;
}

ROUTINE chain_is_whole(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu)
{
	/* The markers are the first word and, under kernel frames, one more. */
	__u64 markers = 1 + (cpu->chain[1] == CONTEXT_KERNEL);

	(void)ctx;
	return cpu->chain[0] < max_frames + markers && cpu->chain[at_most(cpu->chain[0], PPB_CHAIN_WORDS)] != CONTEXT_USER;
}

#define READERS(X)                                                                                      \
	X(read_ip) X(read_addr) X(read_pid) X(read_tid) X(read_cpu) X(read_time) X(read_period) X(read_id) \
	X(read_comm) X(read_uid) X(read_gid) X(read_cgroup) X(read_kernel) X(read_user) X(read_value)    \
	X(read_phys_addr) X(read_code_pgsz) X(read_data_pgsz) X(read_raw_size)                           \
	X(read_weight) X(read_weight2) X(read_weight3) X(read_txn) X(read_data_src)                      \
	X(read_reg) X(read_mem) X(read_ibs) X(load_raw) X(load_mem) X(read_exec_id)                      \
	X(read_branch_count) X(read_branch_from) X(read_branch_to) X(read_chain) X(next_frame) X(chain_is_whole)
