/* Compiles only while pyperfbpf.h has every public name of the release, with the same type or value. */
#include <pyperfbpf.h>

#define FUNCTION(result, name, ...) \
	_Static_assert(__builtin_types_compatible_p(typeof(name), result(__VA_ARGS__)), #name)
#define CONSTANT(name, value) _Static_assert(name == value, #name)
#define MEMBER(type, name, offset, size) \
	_Static_assert(__builtin_offsetof(type, name) == offset && sizeof(((type *)0)->name) == size, #name)

typedef struct bpf_perf_event_data *context;

FUNCTION(bool, ppb_mem_decode, __u64, enum ppb_mem_field, __u64 *);
FUNCTION(bool, ppb_gate_open, void);
FUNCTION(void, ppb_gate_close, void);
FUNCTION(bool, ppb_gate_is_open, context);
FUNCTION(bool, ppb_ibs_decode, const struct ppb_ibs_record *, enum ppb_ibs_field, __u64 *);
FUNCTION(bool, ppb_time, context, __u64 *);
FUNCTION(bool, ppb_period, context, __u64 *);
FUNCTION(bool, ppb_id, context, __u64 *);
FUNCTION(bool, ppb_addr, context, __u64 *);
FUNCTION(bool, ppb_phys_addr, context, __u64 *);
FUNCTION(bool, ppb_data_pgsz, context, __u64 *);
FUNCTION(bool, ppb_code_pgsz, context, __u64 *);
FUNCTION(bool, ppb_weight, context, __u64 *);
FUNCTION(bool, ppb_weight2, context, __u64 *);
FUNCTION(bool, ppb_weight3, context, __u64 *);
FUNCTION(bool, ppb_txn, context, __u64 *);
FUNCTION(bool, ppb_data_src, context, __u64 *);
FUNCTION(bool, ppb_mem, context, enum ppb_mem_field, __u64 *);
FUNCTION(bool, ppb_value, context, __u64 *);
FUNCTION(bool, ppb_raw_size, context, __u64 *);
FUNCTION(bool, ppb_raw, context, __u64, void *, __u32);
FUNCTION(bool, ppb_ibs_record, context, struct ppb_ibs_record *);
FUNCTION(bool, ppb_ibs, context, enum ppb_ibs_field, __u64 *);
FUNCTION(bool, ppb_branch_count, context, __u64 *);
FUNCTION(bool, ppb_branches, context, __u64, struct ppb_branch *, __u32);
FUNCTION(bool, ppb_pid, context, __u64 *);
FUNCTION(bool, ppb_tid, context, __u64 *);
FUNCTION(bool, ppb_cpu, context, __u64 *);
FUNCTION(bool, ppb_uid, context, __u64 *);
FUNCTION(bool, ppb_gid, context, __u64 *);
FUNCTION(bool, ppb_comm, context, char *);
FUNCTION(bool, ppb_cgroup, context, __u64 *);
FUNCTION(bool, ppb_ip, context, __u64 *);
FUNCTION(bool, ppb_user, context, __u64 *);
FUNCTION(bool, ppb_kernel, context, __u64 *);
FUNCTION(bool, ppb_reg, context, __u32, __u64 *);
FUNCTION(bool, ppb_memory, context, __u64, void *, __u32);
FUNCTION(int, ppb_consume, context);

CONSTANT(PPB_MEM_OP, 0);
CONSTANT(PPB_MEM_LVL, 1);
CONSTANT(PPB_MEM_SNOOP, 2);
CONSTANT(PPB_MEM_REMOTE, 3);
CONSTANT(PPB_MEM_LOCK, 4);
CONSTANT(PPB_MEM_DTLB, 5);
CONSTANT(PPB_MEM_BLK, 6);
CONSTANT(PPB_MEM_HOPS, 7);
CONSTANT(PPB_LVL_L1, 1);
CONSTANT(PPB_LVL_L2, 2);
CONSTANT(PPB_LVL_L3, 3);
CONSTANT(PPB_LVL_L4, 4);
CONSTANT(PPB_LVL_UNCACHED, 8);
CONSTANT(PPB_LVL_CXL, 9);
CONSTANT(PPB_LVL_IO, 10);
CONSTANT(PPB_LVL_ANY_CACHE, 11);
CONSTANT(PPB_LVL_LFB, 12);
CONSTANT(PPB_LVL_RAM, 13);
CONSTANT(PPB_LVL_PMEM, 14);
CONSTANT(PPB_LVL_NA, 15);
CONSTANT(PPB_IBS_LIN_ADDR, 0);
CONSTANT(PPB_IBS_PHYS_ADDR, 1);
CONSTANT(PPB_IBS_PAGE_SIZE, 2);
CONSTANT(PPB_IBS_L2_MISS, 3);
CONSTANT(PPB_IBS_RIP, 4);
CONSTANT(PPB_IBS_LD_OP, 5);
CONSTANT(PPB_IBS_ST_OP, 6);
CONSTANT(PPB_IBS_DC_MISS, 7);
CONSTANT(PPB_IBS_DC_MISS_LAT, 8);
CONSTANT(PPB_IBS_DC_L1TLB_MISS, 9);
CONSTANT(PPB_IBS_DC_L2TLB_MISS, 10);
CONSTANT(PPB_IBS_TLB_REFILL_LAT, 11);
CONSTANT(PPB_IBS_DC_MIS_ACC, 12);
CONSTANT(PPB_IBS_DC_LOCKED_OP, 13);
CONSTANT(PPB_IBS_DC_WC_MEM_ACC, 14);
CONSTANT(PPB_IBS_DC_UC_MEM_ACC, 15);
CONSTANT(PPB_IBS_DC_MISS_NO_MAB_ALLOC, 16);
CONSTANT(PPB_IBS_SW_PF, 17);
CONSTANT(PPB_IBS_MEM_WIDTH, 18);
CONSTANT(PPB_IBS_OPEN_MEM_REQS, 19);
CONSTANT(PPB_IBS_DATA_SRC, 20);
CONSTANT(PPB_IBS_RMT_NODE, 21);
CONSTANT(PPB_IBS_COMP_TO_RET_CTR, 22);
CONSTANT(PPB_IBS_TAG_TO_RET_CTR, 23);
CONSTANT(PPB_IBS_BRN_RET, 24);
CONSTANT(PPB_IBS_BRN_TAKEN, 25);
CONSTANT(PPB_IBS_BRN_MISP, 26);
CONSTANT(PPB_IBS_BRN_RETURN, 27);
CONSTANT(PPB_IBS_BR_TARGET, 28);
CONSTANT(PPB_IBS_MICROCODE, 29);
CONSTANT(PPB_IBS_FETCH_LAT, 30);
CONSTANT(PPB_IBS_FETCH_COMP, 31);
CONSTANT(PPB_IBS_IC_MISS, 32);
CONSTANT(PPB_IBS_OC_MISS, 33);
CONSTANT(PPB_IBS_L3_MISS, 34);
CONSTANT(PPB_IBS_L1TLB_MISS, 35);
CONSTANT(PPB_IBS_L2TLB_MISS, 36);
CONSTANT(PPB_IBS_ITLB_REFILL_LAT, 37);
CONSTANT(PPB_DROP, 0);
CONSTANT(PPB_KEEP, 1);
CONSTANT(PPB_DATA_SRC_NA, 0x1e05080021ULL);
CONSTANT(PPB_IBS_CAP_BRANCH_TARGET, (1U << 5));
CONSTANT(PPB_IBS_CAP_RIP_INVALID, (1U << 7));
CONSTANT(PPB_IBS_CAP_FETCH_EXTD, (1U << 9));
CONSTANT(PPB_IBS_CAP_ZEN4, (1U << 11));
CONSTANT(PPB_IBS_CAP_PAGE_SIZE, (1U << 19));

MEMBER(struct ppb_ibs_record, caps, 0, 4);
MEMBER(struct ppb_ibs_record, count, 4, 4);
MEMBER(struct ppb_ibs_record, regs, 8, 72);
MEMBER(struct ppb_ibs_record, fetch, 80, 1);
MEMBER(struct ppb_ibs_record, erratum, 81, 1);
MEMBER(struct ppb_branch, source, 0, 8);
MEMBER(struct ppb_branch, target, 8, 8);
CONSTANT(sizeof(struct ppb_branch), 24);

struct ppb_branch branch = {.mispredicted = 1, .predicted = 1, .in_transaction = 1, .aborted = 1, .cycles = 65535};
enum ppb_mem_level level;
const volatile void *cpu[] = {&ppb_cpu_family, &ppb_cpu_model};
