"""Prints docs/fields.md from the table of fields: python -m tests.fields.reference > docs/fields.md"""

from pyperfbpf.fields.data_src import VALUES
from pyperfbpf.fields.table import REGISTERS, fields_of, register_fields

PAGE = """\
<!-- Generated from the table of fields: python -m tests.fields.reference > docs/fields.md -->
# Fields

Each field is a name in [filters](filters.md), and a column that `fields=[...]` or `--fields` records.
`pyperfbpf list fields` prints them. A field that the event can never give is an error before the target
starts.

A sample can lack a field in the cases under "missing when". The value is then unknown to a filter, masked in
its column and `None` in a row. The rule is the same in the kernel and on recordings. A column is a masked
array whenever its field can be missing for the event, even if no sample lacks it. In a file with several
events, a field that one of them did not record is missing in that event's samples.

## General

{general}

`raw`, `branches` and `stack` vary in length, so their columns hold an object for each sample:

| column | each sample has | in a filter |
|---|---|---|
| `raw` | `bytes` | `raw.size`, `raw.u8(offset)` to `raw.u64(offset)` |
| `branches` | a tuple of `(source, target, mispredicted, cycles)` | `branch.from has`, `branch.to has` |
| `stack` | a tuple of `(address, symbol, module, file, line)` | `stack has` |

The entries are named tuples, with `None` for what is not known.

`wait`, `state` and `waker` belong to the events for [waiting](waiting.md), and the column of `state` holds
its names as `str`. `arg0` to `arg5` belong to [calls](tracing.md#calls). A
[tracepoint](tracing.md#tracepoints) has its own fields, `args.NAME`. On a recording there are also `event`,
and the [names](recordings.md#selecting) `symbol`, `module`, `function`, `line` and `host`.

`label.NAME` is a `str`: the [label](labels.md) that `pb.label(NAME=...)` set. It is missing outside that block.

## Memory accesses

These are the parts of `data_src`, under perf's names. "Not available" is the value `na`, so they are never
missing.

{memory}

`mem_dtlb` and `mem_blk` are sets of bits, and `==` compares the whole set: `mem_dtlb & any_miss` finds every
miss. Ivy Bridge, and IBS under Linux 6.1, set only the older level bits. `mem_lvl` and `mem_remote` then come
from those. A level that was only missed gives `na`, on any processor.

Before Zen 4, IBS cannot tell L3 from another core's cache, and gives `any_cache` for both. Its only snoop is `hitm`,
and Zen 3 lacks that too. A filter that looks for a value which the processor never gives brings a notice.

## Registers

`reg.NAME` is a `uint64`: the register when the sample was taken. In a sample taken in the kernel, it is the
kernel's. Under IBS, `reg.ip` is the measured op's, but the others are those of the interrupt that follows it. PEBS
records them itself, just after the instruction.

{registers}

## AMD IBS

`ibs_op//` and `ibs_fetch//` give these. The decoders are tested against registers published from real
machines. Those include no branch op, invalid RIP or Zen 5 record, so those cases follow the kernel's driver
and are untried on hardware. Bits without a name are reached through `raw`, which is a `u32` of capabilities
and then the 64-bit registers.

{ibs}

Errata 1238 and 1293 apply to family 19h below model 10h (Zen 3 servers). There, 1293 voids its fields for
software prefetches and for misses without a miss buffer, and a fetch's page size follows the table of erratum
1347. For a recording, the CPU is the one that its header names.

`ibs.data_src` is AMD's own number, whose meaning changed with Zen 4. `mem_lvl` names the same
sources on every generation, except for L3.

| `ibs.data_src` | before Zen 4 | from Zen 4 |
|---|---|---|
| 1 | | a cache of the local CCX |
| 2 | a cache of the local node | a cache of a near CCX |
| 3 | DRAM | DRAM |
| 4 | a cache of a remote node | |
| 5 | | a cache of a far CCX |
| 6 | | persistent memory |
| 7 | I/O | I/O |
| 8 | | CXL memory |
| 12 | | a peer agent's memory |
"""


def table(header, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def names(field):
    return ", ".join(f"`{name}`" for name in (field.name, *field.aliases))


def kind(field):
    return "str" if field.name == "comm" else field.dtype


def values(field):
    return ", ".join(f"`{name}` {number}" for name, number in VALUES[field.name].items())


def page():
    fields = fields_of("x86_64").values()
    general = [
        (names(f), kind(f), f.help, f.missing) for f in fields if f.reader not in ("mem", "ibs", "reg")
    ]
    memory = [(names(f), f.help, values(f)) for f in fields if f.reader == "mem"]
    ibs = [(names(f), ", ".join(f.ibs), f.dtype, f.help, f.missing) for f in fields if f.ibs]
    registers = [
        (arch, "; ".join(map(names, register_fields(arch))).replace("reg.", "")) for arch in REGISTERS
    ]
    return PAGE.format(
        general=table(("field", "type", "meaning", "missing when"), general),
        memory=table(("field (uint8)", "meaning", "values"), memory),
        registers=table(("machine", "names"), registers),
        ibs=table(("field", "PMU", "type", "meaning", "missing when"), ibs),
    )


if __name__ == "__main__":
    print(page(), end="")
