"""A user's own program after the filter."""

import pytest

import pyperfbpf as pb
from pyperfbpf.build import compile_bpf
from tests.faults import addresses, assert_balanced, command, in_pages
from tests.live.whole_stacks import frames
from tests.symbols.places import record

pytestmark = pytest.mark.kernel

VERDICTS = """
#include <pyperfbpf.h>
char LICENSE[] SEC("license") = "Dual MIT/GPL";
__u64 runs;

SEC("perf_event") int judge(struct bpf_perf_event_data *ctx)
{
    __u64 addr;

    __sync_fetch_and_add(&runs, 1);
    if (!ppb_addr(ctx, &addr) || (addr >> 12) % 4 == 1)
        return PPB_DROP;
    return (addr >> 12) % 4 ? ppb_consume(ctx) : -7;
}

SEC("uprobe") int other(void *ctx) { return !ctx; }
"""

FOREIGN = """
#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>
#include <bpf/bpf_helpers.h>
char LICENSE[] SEC("license") = "GPL";

static __noinline int is_even(__u64 page) { volatile char deep[400] = {}; return page % 2 == deep[399]; }
SEC("perf_event") int judge(struct bpf_perf_event_data *ctx) { return is_even(ctx->addr >> 12); }
"""


def load(folder, source):
    (folder / "own.bpf.c").write_text(source)
    compile_bpf(folder / "own.bpf.c", folder / "own.bpf.o")
    return pb.BpfObject(folder / "own.bpf.o")


def test_keep_drop_and_consume_on_what_the_filter_passes(tmp_path):
    with load(tmp_path, VERDICTS) as own:
        for turn in (1, 2):
            recording = pb.record(
                "page-faults", command(2, 300), program=own.programs["judge"], **in_pages(0, 400)
            )
            assert sorted(recording["addr"]) == addresses(0, 400, 4)
            assert (recording.stats.kept, recording.stats.consumed, own.globals["runs"]) == (
                100,
                200,
                400 * turn,
            )
            assert_balanced(recording.stats)
        with pytest.raises(pb.Error, match="perf_event"):
            pb.Profiler("page-faults", program=own.programs["other"])


def test_an_object_that_has_never_heard_of_us(tmp_path):
    with load(tmp_path, FOREIGN) as own:
        options = in_pages(0, 400) | {"program": own.programs["judge"]}
        recording = pb.record("page-faults", command(1, 400), limit=150, **options)
    assert list(recording["addr"]) == addresses(0, 300, 2)
    assert recording.stats.consumed == 0
    assert_balanced(recording.stats)
    with pytest.raises(pb.Error, match="closed"):
        pb.record("page-faults", command(1, 1), **options)


READS_STACKS = """
#include <pyperfbpf.h>
#include <pyperfbpf/stack.h>
char LICENSE[] SEC("license") = "Dual MIT/GPL";
__u64 without, truncated, kernel_frames, outermost;

SEC("perf_event") int deep_only(struct bpf_perf_event_data *ctx)
{
    const struct ppb_stack *stack = ppb_stack(ctx);

    if (!stack) {
        without++;
        return PPB_DROP;
    }
    truncated += stack->truncated;
    kernel_frames += stack->kernel_count;
    if (stack->count != 205)
        return PPB_DROP;
    outermost = stack->frames[204];
    return PPB_KEEP;
}
"""


def test_a_program_reads_the_whole_stack(tmp_path):
    with load(tmp_path, READS_STACKS) as own:
        program = own.programs["deep_only"]
        (row,) = record(frames(), "deep", 199, "deep", 200, "astray", program=program, stacks=True)
        assert (len(row.stack), row.stack[-1].symbol) == (205, "_start")
        seen = [own.globals[name] for name in ("without", "truncated", "kernel_frames", "outermost")]
        assert seen == [0, 1, 0, row.stack[-1].address]
