/* One map of each kind and one variable of each shape, written against libbpf's headers alone. */
#include <stdbool.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum colour { RED, GREEN = 5, BLUE };

struct key {
    __u8 small;
    __u64 big;
    char name[6];
};

struct value {
    __s16 delta;
    __u32 low : 3;
    __s32 high : 9;
    enum colour colour;
    union {
        __u32 word;
        __u8 bytes[4];
    };
    void *pointer;
};

struct event {
    __u64 number;
    __u32 square;
};

const volatile __u32 step = 1;
const volatile __s8 tiny = -1;
const volatile bool flag;
const volatile char label[8] = "none";
const volatile struct value preset;
const __u32 folded = 7;

__u64 total;
__u64 cookies;
__s32 level = -3;
__u16 table[4] = {1, 2, 3, 4};
struct value current;

#define MAP(name, kind, key_type, value_type, entries, flags) \
    struct {                                                  \
        __uint(type, BPF_MAP_TYPE_##kind);                    \
        __uint(max_entries, entries);                         \
        __uint(map_flags, flags);                             \
        __type(key, key_type);                                \
        __type(value, value_type);                            \
    } name SEC(".maps")

typedef char comm[16];

MAP(structs, HASH, struct key, struct value, 4, 0);
MAP(numbers, HASH, __u64, __u64, 1 << 10, BPF_F_NO_PREALLOC);
MAP(names, HASH, comm, __u32, 4, 0);
MAP(recent, LRU_HASH, __u32, __u32, 1024, 0);
MAP(array, ARRAY, __u32, __s64, 8, 0);
MAP(shared, ARRAY, __u32, __u32, 8, BPF_F_MMAPABLE);
MAP(per_cpu, PERCPU_ARRAY, __u32, __u32, 2, 0);
MAP(per_cpu_hash, PERCPU_HASH, __u32, struct event, 2, 0);

struct {
    __uint(type, BPF_MAP_TYPE_STACK_TRACE);
    __uint(max_entries, 64);
    __uint(key_size, 4);
    __uint(value_size, 16 * 8);
} stacks SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 16);
    __type(value, struct event);
} events SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 16);
} plain SEC(".maps");

SEC("raw_tp")
int run(void)
{
    struct event event;
    struct key key;
    struct value value = {.delta = -2, .low = 5, .high = -200, .colour = BLUE, .word = 0x04030201};
    __u32 zero = 0, *slot;

    total += step;
    __builtin_memset(&key, 0, sizeof key);
    key.small = 1;
    key.big = 1ULL << 40;
    __builtin_memcpy(key.name, "abc", 3);
    bpf_map_update_elem(&structs, &key, &value, BPF_ANY);
    if ((slot = bpf_map_lookup_elem(&per_cpu, &zero)))
        *slot += 1;
    if ((slot = bpf_map_lookup_elem(&shared, &zero)))
        *slot += 1;
    __builtin_memset(&event, 0, sizeof event);
    event.number = total;
    event.square = total * total;
    bpf_ringbuf_output(&events, &event, sizeof event, 0);
    bpf_ringbuf_output(&plain, &event, 3, 0);
    return current.high + preset.high + table[2] + level;
}

SEC("uprobe")
int entered(void *ctx)
{
    __sync_fetch_and_add(&total, 1);
    cookies += bpf_get_attach_cookie(ctx);
    bpf_get_stackid(ctx, &stacks, BPF_F_USER_STACK);
    return 0;
}

const volatile __u64 watched_thread;

SEC("raw_tp/task_rename")
int renamed(void)
{
    if ((__u32)bpf_get_current_pid_tgid() == watched_thread)
        total++;
    return 0;
}

SEC("perf_event")
int sampled(void)
{
    return 1;
}
