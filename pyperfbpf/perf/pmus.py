"""What sysfs says of this machine's PMUs: their types, CPUs, named events and bit fields."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from pyperfbpf.caching import cached_property
from pyperfbpf.perf.cpus import parse_cpus

_EVENT_PROPERTIES = (".scale", ".unit", ".per-pkg", ".snapshot")


@dataclass(frozen=True)
class BitField:
    """Where a term goes: a word of the attribute, and the bits of it, lowest first. They may have gaps."""

    word: str
    bits: tuple[int, ...]

    @classmethod
    def parse(cls, text: str) -> BitField:
        word, _, spans = text.partition(":")
        return cls(word, tuple(parse_cpus(spans)))  # `0-7,32-35` is written as a list of CPUs is

    @property
    def largest(self) -> int:
        return (1 << len(self.bits)) - 1

    def spread(self, value: int) -> int:
        return sum((value >> n & 1) << bit for n, bit in enumerate(self.bits))


@dataclass(frozen=True)
class Pmu:
    """A performance monitoring unit: a source of events, as its folder in /sys/bus/event_source/devices
    describes it.
    """

    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @cached_property
    def type(self) -> int:
        return int((self.path / "type").read_text())

    @property
    def is_core(self) -> bool:
        """Whether it serves the generic hardware events, such as cycles."""
        return self.name == "cpu" or (self.path / "cpus").exists()

    @cached_property
    def cpus(self) -> frozenset[int] | None:
        """The online CPUs of this PMU's kind of core; None if it is not tied to a kind."""
        if not (self.path / "cpus").exists():
            return None
        text = (self.path / "cpus").read_text().strip()
        return frozenset(parse_cpus(text) if text else ())

    @cached_property
    def events(self) -> dict[str, str]:
        """Each named event's terms, such as `event=0xcd,umask=0x1`."""
        return {k: v for k, v in self._files("events").items() if not k.endswith(_EVENT_PROPERTIES)}

    @cached_property
    def fields(self) -> dict[str, BitField]:
        return {name: BitField.parse(text) for name, text in self._files("format").items()}

    def _files(self, folder: str) -> dict[str, str]:
        return {file.name.lower(): file.read_text().strip() for file in sorted(self.path.glob(f"{folder}/*"))}


def find_pmus(sysfs: Path) -> dict[str, Pmu]:
    """Returns the PMUs by lower-case name. Their files are read only on demand, since a server has hundreds."""
    return {path.name.lower(): Pmu(path) for path in sorted(sysfs.glob("bus/event_source/devices/*"))}


def core_pmus(pmus: dict[str, Pmu]) -> list[Pmu]:
    """One for each kind of core that has a CPU online, in the order of their CPUs."""
    cores = [pmu for pmu in pmus.values() if pmu.is_core and pmu.cpus != frozenset()]
    return sorted(cores, key=lambda pmu: min(pmu.cpus or [0]))
