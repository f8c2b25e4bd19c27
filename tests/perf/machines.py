"""sysfs trees of machines that we do not have, with the files that Linux 6.12's drivers create."""

_INTEL = {
    "format/event": "config:0-7",
    "format/umask": "config:8-15",
    "format/edge": "config:18",
    "format/pc": "config:19",
    "format/inv": "config:23",
    "format/cmask": "config:24-31",
    "format/offcore_rsp": "config1:0-63",
    "format/ldlat": "config1:0-15",
    "caps/max_precise": "3",
    "events/cpu-cycles": "event=0x3c",
    "events/instructions": "event=0xc0",
    "events/cache-misses": "event=0x2e,umask=0x41",
    "events/branch-misses": "event=0xc5",
}
_SKYLAKE = _INTEL | {
    "type": "4",
    "format/frontend": "config1:0-23",
    "events/mem-loads": "event=0xcd,umask=0x1,ldlat=3",
    "events/mem-stores": "event=0xd0,umask=0x82",
}
_GOLDEN_COVE = _SKYLAKE | {
    "events/mem-stores": "event=0xcd,umask=0x2",
    "events/mem-loads-aux": "event=0x03,umask=0x82",
    "events/slots": "event=0x00,umask=0x4",
    "events/topdown-retiring": "event=0x00,umask=0x80",
}
_GRACEMONT = _INTEL | {
    "type": "10",
    "events/mem-loads": "event=0xd0,umask=0x5,ldlat=3",
    "events/mem-stores": "event=0xd0,umask=0x6",
}
_ARMV8 = {
    "format/event": "config:0-15",
    "format/long": "config1:0",
    "events/cpu_cycles": "event=0x0011",
    "events/l1d_cache_refill": "event=0x0003",
}
_EVERYWHERE = {"software": {"type": "1"}, "tracepoint": {"type": "2"}, "breakpoint": {"type": "5"}}

MACHINES = {
    "virtual": {},
    "skylake": {"cpu": _SKYLAKE, "intel_pt": {"type": "8"}},
    "sapphire_rapids": {
        "cpu": _GOLDEN_COVE,
        "power": {
            "type": "9",
            "cpumask": "0",
            "format/event": "config:0-7",
            "events/energy-pkg": "event=0x02",
            "events/energy-pkg.unit": "Joules",
            "events/energy-pkg.scale": "2.3283064365386962890625e-10",
        },
    },
    "alder_lake": {"cpu_core": _GOLDEN_COVE | {"cpus": "0-3"}, "cpu_atom": _GRACEMONT | {"cpus": "4-11"}},
    "alder_lake_without_atoms": {
        "cpu_core": _GOLDEN_COVE | {"cpus": "0-3"},
        "cpu_atom": _GRACEMONT | {"cpus": ""},
    },
    "zen4": {
        "cpu": {
            "type": "4",
            "format/event": "config:0-7,32-35",
            "format/umask": "config:8-15",
            "format/edge": "config:18",
            "format/inv": "config:23",
            "format/cmask": "config:24-31",
            "events/cpu-cycles": "event=0x76",
        },
        "ibs_fetch": {"type": "10", "format/rand_en": "config:57", "format/l3missonly": "config:59"},
        "ibs_op": {"type": "11", "format/cnt_ctl": "config:19", "format/l3missonly": "config:16"},
    },
    "big_little": {
        "armv8_cortex_a53": _ARMV8 | {"type": "8", "cpus": "0-3"},
        "armv8_cortex_a72": _ARMV8 | {"type": "9", "cpus": "4-5"},
    },
}


def lay_out(machine, root):
    for pmu, files in (_EVERYWHERE | MACHINES[machine]).items():
        for name, text in files.items():
            path = root / "bus/event_source/devices" / pmu / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")
    for name in ("online", "present", "possible"):
        path = root / "devices/system/cpu" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("0-11\n")
    return root
