#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <sys/mman.h>

struct bpf_object;
struct bpf_program;
struct bpf_map;
struct bpf_link;
struct bpf_insn;
struct btf;
struct btf_type;
struct ring_buffer;
struct perf_buffer;

/* Objects */
struct bpf_object_open_opts { size_t sz; const char *object_name; ...; };
struct bpf_object *bpf_object__open_mem(const void *image, size_t size, const struct bpf_object_open_opts *opts);
int bpf_object__load(struct bpf_object *object);
void bpf_object__close(struct bpf_object *object);
struct btf *bpf_object__btf(const struct bpf_object *object);
int bpf_btf_get_next_id(uint32_t start, uint32_t *next);
int bpf_program__set_attach_target(struct bpf_program *program, int target_fd, const char *function);
struct bpf_program *bpf_object__next_program(const struct bpf_object *object, struct bpf_program *previous);
struct bpf_map *bpf_object__next_map(const struct bpf_object *object, const struct bpf_map *previous);
struct bpf_map *bpf_object__find_map_by_name(const struct bpf_object *object, const char *name);

/* Programs and links */
#define BPF_PROG_TYPE_PERF_EVENT ...
#define BPF_PROG_TYPE_KPROBE ...
#define BPF_PROG_TYPE_TRACEPOINT ...
#define BPF_PROG_TYPE_RAW_TRACEPOINT ...
#define BPF_PROG_TYPE_TRACING ...
#define BPF_PERF_EVENT ...
#define BPF_TRACE_ITER ...
#define BPF_F_SLEEPABLE ...
struct bpf_uprobe_opts { size_t sz; uint64_t bpf_cookie; bool retprobe; const char *func_name; ...; };
const char *bpf_program__name(const struct bpf_program *program);
const char *bpf_program__section_name(const struct bpf_program *program);
int bpf_program__type(const struct bpf_program *program);
int bpf_program__expected_attach_type(const struct bpf_program *program);
uint32_t bpf_program__flags(const struct bpf_program *program);
int bpf_program__fd(const struct bpf_program *program);
const struct bpf_insn *bpf_program__insns(const struct bpf_program *program);
size_t bpf_program__insn_cnt(const struct bpf_program *program);
struct bpf_link *bpf_program__attach(const struct bpf_program *program);
struct bpf_link *bpf_program__attach_uprobe_opts(const struct bpf_program *program, int pid, const char *binary,
                                                 size_t offset, const struct bpf_uprobe_opts *opts);
struct bpf_usdt_opts { size_t sz; uint64_t usdt_cookie; ...; };
struct bpf_link *bpf_program__attach_usdt(const struct bpf_program *program, int pid, const char *binary,
                                          const char *provider, const char *name, const struct bpf_usdt_opts *opts);
bool bpf_program__autoload(const struct bpf_program *program);
int bpf_program__set_autoload(struct bpf_program *program, bool autoload);
int bpf_link__destroy(struct bpf_link *link);

/* Maps as an object declares them */
const char *bpf_map__name(const struct bpf_map *map);
bool bpf_map__is_internal(const struct bpf_map *map);
int bpf_map__fd(const struct bpf_map *map);
int bpf_map__type(const struct bpf_map *map);
uint32_t bpf_map__key_size(const struct bpf_map *map);
uint32_t bpf_map__value_size(const struct bpf_map *map);
uint32_t bpf_map__btf_key_type_id(const struct bpf_map *map);
uint32_t bpf_map__btf_value_type_id(const struct bpf_map *map);
const void *bpf_map__initial_value(struct bpf_map *map, size_t *size);
int bpf_map__set_value_size(struct bpf_map *map, uint32_t size);
int bpf_map__reuse_fd(struct bpf_map *map, int fd);
int libbpf_num_possible_cpus(void);
void ring_buffer__free(struct ring_buffer *ring);
int ring_buffer__consume(struct ring_buffer *ring);
void perf_buffer__free(struct perf_buffer *rings);
int perf_buffer__consume(struct perf_buffer *rings);
int perf_buffer__epoll_fd(const struct perf_buffer *rings);
size_t perf_buffer__buffer_cnt(const struct perf_buffer *rings);
int perf_buffer__buffer_fd(const struct perf_buffer *rings, size_t index);

/* Types */
struct btf *btf__new(const void *data, uint32_t size);
void btf__free(struct btf *btf);
const void *btf__raw_data(const struct btf *btf, uint32_t *size);
uint32_t btf__type_cnt(const struct btf *btf);
const struct btf_type *btf__type_by_id(const struct btf *btf, uint32_t id);
const char *btf__name_by_offset(const struct btf *btf, uint32_t offset);
int32_t btf__find_by_name_kind(const struct btf *btf, const char *name, uint32_t kind);

/* The bpf system call */
enum bpf_attach_type { BPF_CGROUP_INET_INGRESS, ... };
struct bpf_map_create_opts { size_t sz; uint32_t btf_fd, btf_key_type_id, btf_value_type_id, map_flags; ...; };
struct bpf_map_batch_opts;
struct bpf_link_create_opts;
struct bpf_btf_load_opts;
struct bpf_map_info {
    uint32_t id, type, key_size, value_size, max_entries, map_flags, btf_key_type_id, btf_value_type_id;
    ...;
};
struct bpf_prog_info { uint32_t attach_btf_id; ...; };
struct bpf_test_run_opts { size_t sz; uint32_t retval; ...; };
struct bpf_prog_load_opts {
    size_t sz;
    uint32_t prog_btf_fd, prog_flags, attach_btf_id;
    enum bpf_attach_type expected_attach_type;
    const void *func_info;
    uint32_t func_info_cnt, func_info_rec_size, log_level, log_size;
    char *log_buf;
    ...;
};
int bpf_map_create(int type, const char *name, uint32_t key_size, uint32_t value_size, uint32_t entries,
                   const struct bpf_map_create_opts *opts);
int bpf_obj_get_info_by_fd(int fd, void *info, uint32_t *size);
int bpf_btf_load(const void *data, size_t size, struct bpf_btf_load_opts *opts);
int bpf_map_freeze(int fd);
int bpf_map_lookup_elem(int fd, const void *key, void *value);
int bpf_map_update_elem(int fd, const void *key, const void *value, uint64_t flags);
int bpf_map_delete_elem(int fd, const void *key);
int bpf_map_get_next_key(int fd, const void *key, void *next);
int bpf_map_update_batch(int fd, const void *keys, const void *values, uint32_t *count,
                         const struct bpf_map_batch_opts *opts);
int bpf_map_lookup_batch(int fd, void *from, void *next, void *keys, void *values, uint32_t *count,
                         const struct bpf_map_batch_opts *opts);
int bpf_prog_load(int type, const char *name, const char *license, const struct bpf_insn *instructions,
                  size_t count, struct bpf_prog_load_opts *opts);
int bpf_prog_test_run_opts(int fd, struct bpf_test_run_opts *opts);
int bpf_iter_create(int link);
int bpf_link_create(int program, int target, int attach_type, const struct bpf_link_create_opts *opts);
int bpf_raw_tracepoint_open(const char *name, int program);
int libbpf_find_vmlinux_btf_id(const char *name, int attach_type);

void *mmap(void *address, size_t size, int protection, int flags, int fd, long offset);
int munmap(void *address, size_t size);
