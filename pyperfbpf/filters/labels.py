"""Checks the names and values of labels for the kernel side, which knows each by an id."""

from __future__ import annotations

from collections.abc import Iterable

from pyperfbpf import labels
from pyperfbpf.filters import build, tree
from pyperfbpf.filters.source import Fault
from pyperfbpf.filters.syntax import Syntax


def label_field(text: str) -> str | None:
    """Returns the one spelling of a field such as `label.route`, or None if the text is not such a field."""
    field = text.strip().lower()
    return field if field.startswith(labels.PREFIX) and labels.is_name(field[len(labels.PREFIX) :]) else None


def label_among(field: str, subject: Syntax, values: Iterable[tuple[str, Syntax]]) -> tree.Condition:
    """Lowers `label.NAME in {...}`. It refuses a name or a value that `pb.label` would, since none could match."""
    ids, source = [], subject
    try:
        labels.name_id(field.removeprefix(labels.PREFIX))
        for value, source in values:  # noqa: B007, as the error points at it
            ids.append(labels.value_id(value))
    except ValueError as error:
        raise Fault.saying(source.span, str(error)) from None
    return tree.Member(tree.Read(field), build.ranges((number, number + 1) for number in ids))
