"""The rows of the matrix. Debian's exact versions come and go, so a row pins only a series."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    name: str
    #: A regular expression for the start of the kernel's version.
    series: str
    #: Where the kernel is, after the release that it was built on.
    suites: tuple[str, ...]
    arch: str = "amd64"
    #: Whether to build the replay PMUs, which takes the kernel's headers.
    replay: bool = True
    #: Of family 19h. Zen 3 (1) has IBS errata that Zen 4 (17) has not.
    cpu_model: int = 17


BOOKWORM = ("bookworm", "bookworm-security")
BACKPORTS = ("trixie", "trixie-backports")

ROWS = {
    row.name: row
    for row in (
        Row("5.10", r"5\.10", ("bullseye", "bullseye-security"), replay=False),
        Row("6.1", r"6\.1", BOOKWORM, cpu_model=1),
        Row("6.12", r"6\.12", BOOKWORM),
        Row("6.18", r"6\.18", BACKPORTS, replay=False),  # Debian keeps this series' images, not its headers
        Row("newest", r"\d+\.\d+", BACKPORTS),
        Row("6.12-arm64", r"6\.12", BOOKWORM, arch="arm64", replay=False),
    )
}
HOST = "host"
