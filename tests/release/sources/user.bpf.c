/* A user's programs. files/user.bpf.o is this, compiled against the release's header. */
#include <pyperfbpf.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

const volatile __u64 step = 1;
const volatile __u64 known_address;
__u64 calls;

struct sample {
	__u64 pid, tid, uid, gid, cgroup, cpu, ip, user, kernel, time, period, id, addr, memory;
	char comm[16];
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 64);
	__type(key, __u64);
	__type(value, struct sample);
} samples SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 4);
	__type(key, __u32);
	__type(value, __u64);
} numbers SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
} addresses SEC(".maps");

/* Notes what the readers give. Then, by the page's number modulo 3, it keeps, drops or consumes the sample. */
SEC("perf_event")
int judge(struct bpf_perf_event_data *ctx)
{
	struct sample s = {};

	if (!ppb_pid(ctx, &s.pid) || !ppb_tid(ctx, &s.tid) || !ppb_uid(ctx, &s.uid) || !ppb_gid(ctx, &s.gid) ||
	    !ppb_cgroup(ctx, &s.cgroup) || !ppb_cpu(ctx, &s.cpu) || !ppb_ip(ctx, &s.ip) || !ppb_user(ctx, &s.user) ||
	    !ppb_kernel(ctx, &s.kernel) || !ppb_time(ctx, &s.time) || !ppb_period(ctx, &s.period) ||
	    !ppb_id(ctx, &s.id) || !ppb_addr(ctx, &s.addr) || !ppb_comm(ctx, s.comm))
		return PPB_DROP;
	ppb_memory(ctx, known_address, &s.memory, sizeof(s.memory));
	__sync_fetch_and_add(&calls, step);
	bpf_map_update_elem(&samples, &s.addr, &s, BPF_ANY);
	bpf_ringbuf_output(&addresses, &s.addr, sizeof(s.addr), 0);
	if (s.addr / 4096 % 3 == 2)
		return ppb_consume(ctx);
	return s.addr / 4096 % 3 ? PPB_DROP : PPB_KEEP;
}

SEC("perf_event")
int while_open(struct bpf_perf_event_data *ctx)
{
	return ppb_gate_is_open(ctx);
}

SEC("perf_event")
int open_gate(void)
{
	return ppb_gate_open();
}

SEC("perf_event")
int close_gate(void)
{
	ppb_gate_close();
	return PPB_KEEP;
}

SEC("raw_tp/sched_process_exit")
int at_exit(void)
{
	return 0;
}
