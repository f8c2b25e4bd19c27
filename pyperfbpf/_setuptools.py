"""`setup(bpf_objects=[...])`. setuptools finds the keyword and its command through our entry points."""

from __future__ import annotations

import sysconfig
from pathlib import Path
from typing import Any, ClassVar

from setuptools import Command
from setuptools.command.build import build
from setuptools.errors import CompileError, SetupError

from pyperfbpf.build import compile_bpf
from pyperfbpf.errors import Error


def bpf_objects(distribution: Any, keyword: str, sources: object) -> None:
    if not isinstance(sources, list | tuple) or not all(isinstance(source, str | Path) for source in sources):
        raise SetupError(f'{keyword} is a list of paths, such as ["package/program.bpf.c"], not {sources!r}')
    if "build_bpf" not in dict(build.sub_commands):
        build.sub_commands.append(("build_bpf", lambda command: bool(command.distribution.bpf_objects)))
    # An object that reads a probe's arguments fits one architecture, though any Python.
    distribution.get_option_dict("bdist_wheel").setdefault("plat_name", (keyword, sysconfig.get_platform()))


class BuildBpf(Command):  # type: ignore[misc]
    """Follows setuptools' SubCommand protocol, which is what sdists and editable installs ask."""

    description = "compile BPF objects"
    user_options: ClassVar[list[Any]] = []

    def initialize_options(self) -> None:
        self.build_lib = ""
        self.editable_mode = False

    def finalize_options(self) -> None:
        self.build_lib = self.get_finalized_command("build_py").build_lib

    def run(self) -> None:
        for source in self._sources():
            built = self._built(source)
            try:
                compile_bpf(source, None if self.editable_mode else built)
            except Error as error:
                raise CompileError(str(error)) from None

    def get_source_files(self) -> list[str]:
        headers = {header for source in self._sources() for header in source.parent.rglob("*.h")}
        return [str(path) for path in (*self._sources(), *sorted(headers))]

    def get_outputs(self) -> list[str]:
        return [str(self._built(source)) for source in self._sources()]

    def get_output_mapping(self) -> dict[str, str]:
        if not self.editable_mode:
            return {}
        return {str(self._built(source)): str(source.with_suffix(".o")) for source in self._sources()}

    def _sources(self) -> list[Path]:
        return [Path(source) for source in self.distribution.bpf_objects or ()]

    def _built(self, source: Path) -> Path:
        """The source's own place in its package, under the build folder."""
        build_py = self.get_finalized_command("build_py")
        folders = {Path(build_py.get_package_dir(name)).resolve(): name for name in build_py.packages or ()}
        place = source.parent.resolve() / source.with_suffix(".o").name
        for folder in place.parents:
            if folder in folders:
                return Path(self.build_lib, *folders[folder].split("."), place.relative_to(folder))
        raise SetupError(
            f"{source} is in none of the project's packages ({', '.join(folders.values()) or 'it has none'}), "
            "so its object would have no place in the wheel. Move it into one."
        )
