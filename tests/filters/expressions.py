"""Seeded random filters, each with its meaning in plain Python. Nothing here comes from pyperfbpf.

A meaning takes a dict of fields and gives an int, or None for unknown; a condition's int is a bool.
"""

import itertools
import operator
import random
from collections.abc import Callable
from typing import NamedTuple

WORD = 1 << 64
COMMA, OR, AND, NOT, COMPARISON, ATOM = 0, 1, 2, 3, 4, 11
ARITHMETIC = {
    "|": (5, operator.or_),
    "^": (6, operator.xor),
    "&": (7, operator.and_),
    "<<": (8, lambda a, b: a << b if b < 64 else 0),
    ">>": (8, lambda a, b: a >> b if b < 64 else 0),
    "+": (9, operator.add),
    "-": (9, operator.sub),
    "*": (10, operator.mul),
    "/": (10, lambda a, b: a // b if b else None),
    "%": (10, lambda a, b: a % b if b else None),
}
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
EDGES = [0, 1, 2, 3, 7, 12, 31, 32, 63, 64, 65, 4096, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63, WORD - 1]


class Expression(NamedTuple):
    text: str
    level: int
    meaning: Callable

    def at(self, level):
        """The text, with parentheses only if an operator of this level needs them."""
        return self.text if self.level >= level else f"({self.text})"


def strict(function, *operands):
    """A meaning that is unknown if any operand is."""

    def meaning(row):
        values = [operand.meaning(row) for operand in operands]
        return None if None in values else function(*values)

    return meaning


def kleene(decisive, meanings):
    """`or` if True is decisive, `and` if False is."""

    def meaning(row):
        values = [part(row) for part in meanings]
        if any(value is not None and bool(value) == decisive for value in values):
            return decisive
        return None if None in values else not decisive

    return meaning


def as_signed(value, bits):
    return value - (1 << bits) if value >> bits - 1 else value


class Generator:
    """`widths` gives the bits of each field. Constants lie near the values in `rows`, so terms split them.

    With `memory`, the address of the rows' "raw" bytes, loads are mem.* instead of raw.*.
    """

    def __init__(self, seed, rows, widths, memory=None):
        self.random = random.Random(seed)
        self.rows = rows
        self.widths = widths
        self.memory = memory
        self.params = {}

    def condition(self, depth=3):
        if depth and self.random.random() < 0.7:
            return self.random.choice([self._logic, self._logic, self._negation])(depth - 1)
        makers = [self._comparison] * 3 + [self._membership] * 2 + [self._signed, self.value]
        return self.random.choice(makers + [self._comm] * ("comm" in self.rows[0]))(2)

    def value(self, depth):
        draw = self.random.random()
        if not depth or draw < 0.2:
            return self._field()
        if draw < 0.27:
            inner = self.value(depth - 1)
            return Expression(
                f"log2({inner.at(OR)})", ATOM, strict(lambda x: x.bit_length() - 1 if x else None, inner)
            )
        if draw < 0.33:
            return self._comparison(depth - 1)
        if draw < 0.45 and "raw" in self.rows[0]:
            return self._load(depth - 1)
        if draw < 0.55:  # unknown for some samples and not for others
            divisor = self._binary("&", self._binary(">>", self._field(), self._number(12)), self._number(3))
            return self._binary(self.random.choice("/%"), self.value(depth - 1), divisor)
        operands = [
            self.value(depth - 1),
            self.random.choice([self.value, self._edge, self._edge])(depth - 1),
        ]
        return self._binary(
            self.random.choice(list(ARITHMETIC)), *operands[:: self.random.choice([1, 1, 1, -1])]
        )

    def _field(self):
        name = self.random.choice(list(self.widths))
        return Expression(self.random.choice([name, name, name.upper()]), ATOM, lambda row: row[name])

    def _edge(self, _):
        return self._number(self.random.choice(EDGES))

    def _number(self, number):
        spellings = [str(number), hex(number), f"{number:_}", f"0{number}", bin(number)]
        spellings += [f"{number // 1024}KiB"] * (number % 1024 == 0)
        text = self._param(number) if self.random.random() < 0.1 else self.random.choice(spellings)
        return Expression(text, ATOM, lambda _: number)

    def _param(self, value):
        name = f"p{len(self.params)}"
        self.params[name] = value
        return f"${name}"

    def _near(self, value):
        return (
            (value.meaning(self.random.choice(self.rows)) or 0) + self.random.choice([0, 0, 0, 1, -1])
        ) % WORD

    def _binary(self, op, left, right):
        level, function = ARITHMETIC[op]

        def wrapped(a, b):
            return None if (result := function(a, b)) is None else int(result) % WORD

        blank = self.random.choice(["", " "])
        text = f"{left.at(level)}{blank}{op}{blank}{right.at(level + 1)}"
        return Expression(text, level, strict(wrapped, left, right))

    def _load(self, depth):
        size = self.random.choice([1, 2, 4, 8])
        offset = self.value(depth) if self.random.random() < 0.3 else self._number(self.random.randrange(20))

        if self.memory:
            offset = self._binary("&", offset, self._number(31))

        def meaning(row):
            at = offset.meaning(row)
            if at is None or at + size > len(row["raw"]):
                return None
            return int.from_bytes(row["raw"][at : at + size], "little")

        if self.memory:
            return Expression(f"mem.u{size * 8}({self.memory} + {offset.at(ATOM)})", ATOM, meaning)
        return Expression(f"raw.u{size * 8}({offset.at(OR)})", ATOM, meaning)

    def _comparison(self, depth):
        value = self.value(depth)
        other = self.value(depth) if self.random.random() < 0.2 else self._number(self._near(value))
        operands = self.random.choice(
            [[value, other], [other, value], [self._number(self._near(value)), value, other]]
        )
        text, links = operands[0].at(COMPARISON + 1), []
        for left, right in itertools.pairwise(operands):
            op = self.random.choice(list(COMPARISONS))
            text += f" {op} {right.at(COMPARISON + 1)}"
            links.append(strict(COMPARISONS[op], left, right))
        return Expression(text, COMPARISON, kleene(False, links))

    def _signed(self, depth):
        if self.random.random() < 0.5:
            value = self._field()
            bits = self.widths[value.text.lower()]
        else:
            value, bits = self._binary("-", (part := self.value(depth)), self._number(self._near(part))), 64
        low, high = sorted(as_signed(self._near(value) % (1 << bits), bits) for _ in range(2))
        if self.random.random() < 0.3:
            meaning = strict(lambda x: low <= as_signed(x, bits) < high, value)
            return Expression(f"signed({value.text}) in {low}..{high}", COMPARISON, meaning)
        op = self.random.choice(list(COMPARISONS))
        meaning = strict(lambda x: COMPARISONS[op](as_signed(x, bits), low), value)
        return Expression(f"signed({value.text}) {op} {low}", COMPARISON, meaning)

    def _membership(self, depth):
        value = self.value(depth)
        count = self.random.choices([0, 1, 3, 12, 200, 10_000], [1, 8, 8, 4, 2, 1])[0]
        near = [self._near(value) for _ in range(min(count, 12))]
        starts = near + [
            (self.random.choice(near) + self.random.randrange(-(1 << 26), 1 << 26)) % WORD
            for _ in range(count - len(near))
        ]
        numbers, spans = (
            set(starts[1::2]),
            [range(n, min(n + self.random.choice([0, 1, 5, 9000]), WORD - 1)) for n in starts[::2]],
        )
        written = [*map(str, numbers), *(f"{span.start:#x}..{span.stop}" for span in spans)]
        if count > 200 or self.random.random() < 0.3:
            region = self._param(spans[0] if count == 1 else {*numbers, *spans})
        else:
            region = written[0] if count == 1 else "{" + ", ".join(written) + "}"
        known = {}

        def inside(x):
            if x not in known:
                known[x] = x in numbers or any(x in span for span in spans)
            return known[x]

        op = self.random.choice(["in", "not in"])
        meaning = strict(lambda x: inside(int(x)) == (op == "in"), value)
        return Expression(f"{value.at(COMPARISON + 1)} {op} {region}", COMPARISON, meaning)

    def _comm(self, _):
        name = self.random.choice(self.rows)["comm"]
        names = self.random.sample([name, name[:-1], name[:14] + "x", "other"], self.random.choice([1, 1, 3]))
        if len(names) > 1:
            return Expression(f"comm in {{{str(names)[1:-1]}}}", COMPARISON, lambda row: row["comm"] in names)
        op = self.random.choice(["==", "!="])
        return Expression(
            f"comm {op} {names[0]!r}", COMPARISON, lambda row: COMPARISONS[op](row["comm"], names[0])
        )

    def _negation(self, depth):
        term = self.condition(depth)
        return Expression(self.random.choice(["not ", "!"]) + term.at(NOT), NOT, strict(operator.not_, term))

    def _logic(self, depth):
        word, level = self.random.choice(
            [(",", COMMA), ("or", OR), ("||", OR), ("OR", OR), ("and", AND), ("&&", AND)]
        )
        terms = [self.condition(depth) for _ in range(self.random.choice([2, 2, 3]))]
        text = f" {word} ".join(term.at(level) for term in terms)
        return Expression(text, level, kleene(level == OR, [term.meaning for term in terms]))
