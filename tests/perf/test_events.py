import os
import random
import re
import struct
import subprocess

import pytest

from pyperfbpf.errors import EventError, TargetError
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.perf.cpus import online_cpus, parse_cpus
from pyperfbpf.perf.events import breakpoint_event, known_events, parse_event
from pyperfbpf.perf.generic import GENERIC, cache_names
from tests.peers import perf
from tests.perf.machines import MACHINES, lay_out
from tests.support import data

LEVELS = {
    "exclude_user": Flag.EXCLUDE_USER,
    "exclude_kernel": Flag.EXCLUDE_KERNEL,
    "exclude_hv": Flag.EXCLUDE_HV,
}


@pytest.fixture(scope="module")
def sysfs(tmp_path_factory):
    return {machine: lay_out(machine, tmp_path_factory.mktemp(machine)) for machine in MACHINES}


def essence(attr):
    excluded = {name for name, flag in LEVELS.items() if attr.flags & flag}
    return attr.type, attr.config, attr.config1, attr.config2, attr.bp_type, attr.precise, excluded


def perf_opens(event, sysfs):
    """The first attribute that `perf stat` tries for the event, on the machine that `sysfs` describes."""
    command = [perf(), "stat", "-vv", "-e", event, "true"]
    log = subprocess.run(command, env=os.environ | {"SYSFS_PATH": str(sysfs)}, capture_output=True, text=True)
    blocks = re.findall(r"perf_event_attr:\n(.*?)\n---", log.stderr, re.S)
    block = next((block for block in blocks if "enable_on_exec" in block), None)
    assert block, log.stderr
    shown = {k.strip(): int(v, 0) for k, v in re.findall(r"(?m)^  (\{.*\}|\w+) +(0x[0-9a-f]+|\d+)", block)}
    words = ("type", "config", "{ bp_addr, config1 }", "{ bp_len, config2 }", "bp_type", "precise_ip")
    return *(shown.get(word, 0) for word in words), LEVELS.keys() & shown.keys()


AS_PERF = {
    "virtual": """cpu-clock:u page-faults:k cs:uk faults:h page-faults/period=7/u software/config=2/
        mem:0x1000 mem:4096/8:w mem:0x1000/2:rw:u mem:0x1000:x mem:0x1000/1:k mem:0x1000/8:w/period=3/u""",
    "skylake": """cycles:pp cycles:uppp instructions:kp r01c2 r01c2:u cpu/r01c2/ cpu/r0x1c2/k cpu/cycles/
        cpu/event=0xc2,umask=1/ cpu/event=0xc2,umask=010,inv,cmask=16,edge=1/pp cpu/config=0x1234,config1=5/
        cpu/mem-loads,ldlat=31/pp cpu/ldlat=31,mem-loads/p cpu/mem-stores/upp mem-loads:pp
        mem-loads/ldlat=67/p cpu/event=0xb7,umask=1,offcore_rsp=0xffffffffffffffff/
        cpu/event=0xc6,umask=1,frontend=0x11,name='a,b'/ l1d-miss LLC dTLB-misses-stores
        node-speculative-read-access bpu-read-miss cpu/L1-dcache-load-misses/""",
    "sapphire_rapids": "cpu/mem-loads-aux/ cpu/mem-loads,ldlat=31/P cpu/mem-stores/P",
    "alder_lake": "cpu_atom/mem-loads,ldlat=31/P cpu_core/mem-stores/pp cpu_atom/r3c/u cpu_atom/event=0xc0/",
    "zen4": """cpu/event=0x28f,umask=3/ cpu/event=0xfff/ ibs_op// ibs_op/cnt_ctl=1/
        ibs_op/cnt_ctl,l3missonly/ ibs_fetch/rand_en=1,l3missonly=1/ ibs_op//u cycles:p r0c1:p""",
    "big_little": "armv8_cortex_a72/l1d_cache_refill/u armv8_cortex_a53/event=0x11,long/",
}


@pytest.mark.parametrize(
    ("machine", "event"), [(m, e) for m, events in AS_PERF.items() for e in events.split()]
)
def test_attributes_are_perfs(sysfs, machine, event):
    (variant,) = parse_event(event, sysfs[machine]).variants
    assert essence(variant.attr) == perf_opens(event, sysfs[machine])


def test_every_generic_name_is_perfs(sysfs):
    for name in [name for event in GENERIC for name in event.names] + cache_names():
        (variant,) = parse_event(name, sysfs["skylake"]).variants
        assert essence(variant.attr) == perf_opens(name, sysfs["skylake"]), name


@pytest.mark.parametrize(
    "event", ["cpu/mem-loads,ldlat=30/", "cpu/ldlat=30,mem-loads/", "mem-loads/ldlat=30/"]
)
def test_a_term_replaces_the_named_events_own(sysfs, event):
    """perf 6.12 ORs this 30 with the 3 in sysfs, and so asks for 31."""
    assert parse_event(event, sysfs["skylake"]).variants[0].attr.config1 == 30


@pytest.mark.parametrize("event", ["power/energy-pkg/", "energy-pkg"])
def test_events_of_other_pmus(sysfs, event):
    assert parse_event(event, sysfs["sapphire_rapids"]).variants[0].attr == Attr(9, 2)


def recorded_attrs(name):
    content = data(name).read_bytes()
    stride, start, size = struct.unpack_from("<QQQ", content, 16)
    return [Attr.unpack(content[at : at + stride - 16]) for at in range(start, start + size, stride)]


def test_hybrid_cycles_are_those_of_a_real_recording(tmp_path):
    recorded = [attr for attr in recorded_attrs("hybrid.perf.data") if attr.type == 0]
    sysfs = lay_out("alder_lake", tmp_path)
    (sysfs / "bus/event_source/devices/cpu_atom/type").write_text(str(recorded[1].config >> 32))
    variants = parse_event("cycles:" + "p" * recorded[0].precise, sysfs).variants
    assert [essence(v.attr) for v in variants] == [essence(attr) for attr in recorded]
    assert [v.cpus for v in variants] == [set(range(4)), set(range(4, 12))]


@pytest.mark.parametrize(
    ("machine", "event", "expected"),
    [
        ("alder_lake", "LLC-load-misses", [(3, 4 << 32 | 0x10002, 0), (3, 10 << 32 | 0x10002, 4)]),
        ("alder_lake", "r01c2", [(4, 0x1C2, 0), (10, 0x1C2, 4)]),
        ("alder_lake", "mem-loads", [(4, 0x1CD, 0), (10, 0x5D0, 4)]),
        ("alder_lake", "cpu/mem-stores/P", [(4, 0x2CD, 0), (10, 0x6D0, 4)]),
        ("alder_lake", "cpu_atom/ref-cycles/", [(0, 10 << 32 | 9, 4)]),
        ("alder_lake_without_atoms", "cycles", [(0, 4 << 32, 0)]),
        ("big_little", "cycles", [(0, 0, 0), (0, 0, 4)]),
        ("big_little", "l1d_cache_refill", [(8, 3, 0), (9, 3, 4)]),
    ],
)
def test_one_variant_for_each_kind_of_core(sysfs, machine, event, expected):
    variants = parse_event(event, sysfs[machine]).variants
    assert [(v.attr.type, v.attr.config, min(v.cpus)) for v in variants] == expected


@pytest.mark.parametrize(
    ("machine", "event", "leaders"),
    [
        ("sapphire_rapids", "cpu/mem-loads,ldlat=30/P", [0x8203]),
        ("sapphire_rapids", "cpu/event=0xcd,umask=1,ldlat=30/upp", [0x8203]),
        ("sapphire_rapids", "{cpu/mem-loads-aux/,cpu/mem-loads,ldlat=30/}:P", [0x8203]),
        ("sapphire_rapids", "mem-stores", [None]),
        ("skylake", "mem-loads", [None]),
        ("alder_lake", "mem-loads:u", [0x8203, None]),
    ],
)
def test_mem_loads_gets_its_helper_where_sysfs_lists_one(sysfs, machine, event, leaders):
    parsed = parse_event(event, sysfs[machine])
    assert [v.leader and v.leader.config for v in parsed.variants] == leaders
    assert parsed.most_precise or parsed.variants[0].attr.precise == 2
    assert all(v.leader.flags == v.attr.flags and not v.leader.precise for v in parsed.variants if v.leader)


@pytest.mark.parametrize(
    ("machine", "event", "kind", "ibs"),
    [
        ("zen4", "ibs_op//", "hardware", "op"),
        ("zen4", "IBS_FETCH", "hardware", "fetch"),
        ("zen4", "cycles:p", "hardware", "op"),
        ("zen4", "cycles:P", "hardware", "op"),
        ("zen4", "r0c1:pp", "hardware", "op"),
        ("zen4", "cycles", "hardware", None),
        ("zen4", "instructions:p", "hardware", None),
        ("skylake", "cycles:p", "hardware", None),
        ("virtual", "major-faults", "fault", None),
        ("virtual", "software/config=2/", "fault", None),
        ("virtual", "alignment-faults", "fault", None),
        ("virtual", "emulation-faults", "fault", None),
        ("virtual", "task-clock", "clock", None),
        ("virtual", "cs", "software", None),
        ("virtual", "mem:0x10", "breakpoint", None),
    ],
)
def test_kinds(sysfs, machine, event, kind, ibs):
    parsed = parse_event(event, sysfs[machine])
    assert (parsed.kind, parsed.ibs) == (kind, ibs)
    assert bool(parsed.variants[0].attr.flags & Flag.EXCLUDE_GUEST) == (kind == "hardware" and not ibs)


def test_common_terms(sysfs):
    event = parse_event("cpu/event=0x3c,period=0x100,name=Mine/", sysfs["skylake"])
    assert (event.name, event.period, event.frequency) == ("Mine", 256, None)
    assert parse_event("cpu-clock/freq=99/u").frequency == 99


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" Page-Faults:u\r\n", "page-faults:u"),
        ("CPU/ Mem-Loads , LDLAT = 0X1E /:pp", "cpu/mem-loads,ldlat=30/pp"),
        ("l1-DCACHE-loads", "L1-dcache-loads"),
        ("R01C2", "r01c2"),
        ("MEM:0X1000/8:W", "mem:4096/8:w"),
        ("cpu-clock:ppp", "cpu-clock"),
    ],
)
def test_input_as_people_type_it(sysfs, typed, meant):
    assert parse_event(typed, sysfs["skylake"]).variants == parse_event(meant, sysfs["skylake"]).variants


@pytest.mark.parametrize(
    ("machine", "event", "message"),
    [
        ("virtual", "page_faults", "Did you mean `page-faults`"),
        ("virtual", "tracepoint/config=1/", "tracepoint"),
        ("virtual", "ibs_op//", "no hardware PMU.*cpu-clock"),
        ("virtual", "cpu/event=0x3c/", "no hardware PMU"),
        ("virtual", "", "empty"),
        ("virtual", "dummy", "no samples"),
        ("virtual", "software/config=9/", "no samples"),
        ("virtual", "cycles,instructions", "list or group"),
        ("virtual", "mem:0x10/8,cycles", "list or group"),
        ("virtual", "{cycles,instructions}:u", "list or group"),
        ("virtual", "cycles:user", "`s` is not a modifier"),
        ("virtual", "cycles:S", "`S` is not a modifier"),
        ("virtual", "cycles:pppp", "too many"),
        ("virtual", "cs/period=1,freq=2/", "both"),
        ("virtual", "cs/period=0/", "at least 1"),
        ("virtual", "cs/period/", "needs a value"),
        ("virtual", "cs/ldlat=1/", "only the terms"),
        ("virtual", "cs/call-graph=fp/", "stacks="),
        ("virtual", "iTLB-stores", "has only loads"),
        ("virtual", "mem:counter", "Watchpoint"),
        ("virtual", "mem:0x1000:wx", "w, rw, r or x"),
        ("virtual", "mem:0x1000/0", "1, 2, 4 or 8"),
        ("virtual", "mem:0x10000000000000000", "64 bits"),
        ("virtual", "\x1b[2J", r"\\x1b"),
        ("virtual", "c" * 2000, "limit is 1,024"),
        ("skylake", "ibs_op//", "AMD"),
        ("skylake", "intel_pt//", "trace"),
        ("skylake", "cpu/evnt=1/", "Did you mean `event`"),
        ("skylake", "cpu/mem-load/", "Did you mean `mem-loads`"),
        ("skylake", "cpu/mem-loads,mem-stores/", "both events"),
        ("skylake", "cpu/event=0x100/", "most is 255"),
        ("skylake", "cpu/event=c2/", "must be a number"),
        ("skylake", "cpu/event=1,event=2/", "twice"),
        ("skylake", "cpu/event=1,,umask=2/", "not a list of terms"),
        ("skylake", "cpu/event=1,umask=2", "lacks the slash"),
        ("skylake", "cpu//", "Name one of its events"),
        ("skylake", "mem_load_retired.l3_miss", "perf list --details"),
        ("zen4", "mem-loads", "ibs_op//"),
        ("alder_lake_without_atoms", "cpu_atom/cycles/", "no CPU of cpu_atom is online"),
        ("alder_lake_without_atoms", "cpu//", "Name one of its events"),
    ],
)
def test_refusals_name_the_cause(sysfs, machine, event, message):
    with pytest.raises(EventError, match=message):
        parse_event(event, sysfs[machine])


def test_damaged_text_parses_or_is_an_event_error(sysfs):
    chance = random.Random(1)
    events = " ".join(AS_PERF.values()).split()
    parsed = 0
    for _ in range(3000):
        text = list(chance.choice(events))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text) + 1)
            text[at : at + chance.randint(0, 2)] = chance.choice(["", *"/:,={}' 09xr-.?\0\udcff\u00b2\u0663"])
        try:
            event = parse_event("".join(text), sysfs[chance.choice(["skylake", "alder_lake", "zen4"])])
        except EventError as error:
            assert str(error).isprintable()
        else:
            assert all(Attr.unpack(v.attr.pack()) == v.attr for v in event.variants)
            parsed += 1
    assert parsed > 10


@pytest.mark.parametrize("machine", MACHINES)
def test_listed_events_parse(sysfs, machine):
    names = [known.name for known in known_events(sysfs[machine])]
    assert ("cycles" in names) == (machine != "virtual")
    assert ("ibs_op//" in names) == (machine == "zen4")
    for name in set(names) - {"mem:ADDRESS[/SIZE][:ACCESS]", "rNNNN"}:
        assert parse_event(name, sysfs[machine]).variants


def test_a_breakpoints_name_parses_to_itself():
    event = breakpoint_event(0x1000, 2, "rw")
    assert parse_event(event.name) == event


def test_cpu_lists():
    assert parse_cpus(" 8, 0 - 3,2\n") == [0, 1, 2, 3, 8]
    assert len(online_cpus()) == os.sysconf("SC_NPROCESSORS_ONLN")
    for bad in ("", "a", "1,", "-1", "3-1", "0-99999999999"):
        with pytest.raises(TargetError):
            parse_cpus(bad)


def test_ibs_has_no_hypervisor_mode(tmp_path):
    with pytest.raises(EventError, match="hypervisor"):
        parse_event("ibs_op//h", lay_out("zen4", tmp_path))
