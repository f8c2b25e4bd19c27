"""Puts the markup, the style, the script and the data into one file."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w-]+\.js)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function|class|const) ([\w$]+))", re.MULTILINE)


def document(data: dict[str, Any]) -> bytes:
    script = _script()
    return (
        Template(_read("page.html"))
        .substitute(
            style=_read("page.css"),
            script=script,
            script_hash="sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            # Without a `<`, nothing in the data can end its element or open a comment.
            data=json.dumps(data, separators=(",", ":")).replace("<", r"\u003c"),
        )
        .encode()
    )


@cache
def _script() -> str:
    """Links main.js with the modules that it imports, since a page that is one file cannot fetch them.

    Each module becomes a function that returns its exports. That takes `import { a, b } from "./x.js"` and
    `export` before a declaration, which are the only forms that the modules use.
    """
    linked: dict[str, str] = {}

    def link(name: str) -> None:
        source = _read(name)
        for _, imported in _IMPORT.findall(source):
            if imported not in linked:
                link(imported)
        exports = ", ".join(exported for _, exported in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r'const \1 = modules["\2"];', source))
        linked[name] = f'modules["{name}"] = (() => {{\n{body}return {{ {exports} }};\n}})();\n'

    link("main.js")
    return '"use strict";\nconst modules = {};\n' + "".join(linked.values())


def _read(name: str) -> str:
    return (files("pyperfbpf.formats.page") / "web" / name).read_text("utf-8")
