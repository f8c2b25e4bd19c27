"""Turns tokens into syntax, by precedence climbing."""

from __future__ import annotations

import re

from pyperfbpf.errors import suggest
from pyperfbpf.filters import syntax
from pyperfbpf.filters.lexer import Token, number_of, tokenize
from pyperfbpf.filters.source import MAX_NESTING, Fault, Span, quoted, shortened
from pyperfbpf.filters.syntax import Syntax

#: Loosest first. `not` binds between `and` and the comparisons.
_LEVELS: tuple[tuple[type[syntax.Chain], tuple[str, ...]], ...] = (
    (syntax.Logic, (",",)),
    (syntax.Logic, ("or",)),
    (syntax.Logic, ("and",)),
    (syntax.Comparison, ("==", "!=", "<", "<=", ">", ">=", "in", "not in", "has")),
    (syntax.Interval, ("..",)),
    (syntax.Arithmetic, ("|",)),
    (syntax.Arithmetic, ("^",)),
    (syntax.Arithmetic, ("&",)),
    (syntax.Arithmetic, ("<<", ">>")),
    (syntax.Arithmetic, ("+", "-")),
    (syntax.Arithmetic, ("*", "/", "%")),
)
_LEVEL_OF = {operator: level for level, (_, operators) in enumerate(_LEVELS) for operator in operators}
_CLOSERS = {"(": ")", "{": "}"}


def parse(text: str) -> Syntax:
    tokens = tokenize(text)
    if len(tokens) == 1:
        raise Fault(
            Span(0, 0), "the filter is empty", "Write a condition, such as `user`, or give no filter."
        )
    parser = _Parser(tokens)
    node = parser.expression(0)
    if parser.next.kind != "end":
        raise parser.unexpected()
    return node


class _Parser:
    """Walks the tokens once. `next` is the first token that has not been taken."""

    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        self._index = 0
        self._nesting = 0
        self.next = tokens[0]

    def expression(self, loosest: int) -> Syntax:
        """Parses for as long as the operators bind at least as tightly as level `loosest`."""
        node = self._operand(loosest)
        while (level := self._operator_level()) >= loosest:
            operands, operators = [node], []
            while self._operator_level() == level:
                operators.append(self._operator())
                operands.append(self.expression(level + 1))
            node = _LEVELS[level][0](Span(node.span.start, self._last.span.end), operands, operators)
        return node

    def unexpected(self) -> Fault:
        """The error for a token that follows a whole expression."""
        token = self.next
        if token.kind in _CLOSERS.values():
            return Fault(token.span, f"this `{token.kind}` closes nothing")
        near = suggest(shortened(token.text), ("and", "or", "in", "has")) if token.kind == "name" else ""
        cure = near or "Join conditions with `and`, `or` or a comma."
        return Fault(token.span, f"expected an operator before {quoted(token.text)}", cure)

    @property
    def _last(self) -> Token:
        return self._tokens[self._index - 1]

    def _take(self) -> Token:
        token = self.next
        self._index += 1
        self.next = self._tokens[self._index]
        return token

    def _operator_level(self) -> int:
        if self.next.kind == "not" and self._tokens[self._index + 1].kind == "in":
            return _LEVEL_OF["not in"]
        return _LEVEL_OF.get(self.next.kind, -1)

    def _operator(self) -> Token:
        token = self._take()
        if token.kind == "not":
            return Token("not in", "not in", Span(token.span.start, self._take().span.end))
        return token

    def _operand(self, loosest: int) -> Syntax:
        token = self.next
        if token.kind == "number" and re.fullmatch(r"[0-9]+\.[0-9]+", token.text):
            return syntax.Fraction(token.span, float(token.text), self._take())
        if token.kind == "number":
            return syntax.Number(token.span, number_of(self._take()))
        if token.kind == "string":
            return syntax.String(token.span, self._take().text)
        if token.kind == "param":
            return syntax.Param(token.span, self._take().text)
        if token.kind == "name":
            name = syntax.Name(token.span, self._take().text)
            if self.next.kind != "(":
                return name
            arguments = self._list()
            return syntax.Call(self._since(token), name, arguments)
        if token.kind == "{":
            members = self._list()
            return syntax.Set(self._since(token), members)
        if token.kind == "(":
            self._open()
            inner = self.expression(0)
            self._close(token)
            if isinstance(inner, syntax.Name):
                inner.bracketed = True
            return inner
        if token.kind == "-":
            operand = self._prefixed(len(_LEVELS))
            return syntax.Minus(self._since(token), operand)
        if token.kind == "not" and loosest <= _LEVEL_OF["=="]:
            operand = self._prefixed(_LEVEL_OF["=="])
            return syntax.Negation(self._since(token), operand)
        if token.kind == "end":
            raise Fault(
                token.span, f"the filter ends after {quoted(self._last.text)}, where a value should follow"
            )
        cure = "Put it in parentheses, with what it negates." if token.kind == "not" else ""
        raise Fault(token.span, f"expected a value, not {quoted(token.text)}", cure)

    def _prefixed(self, level: int) -> Syntax:
        self._open()
        operand = self.expression(level)
        self._nesting -= 1
        return operand

    def _list(self) -> list[Syntax]:
        opener, items = self._open(), []
        while self.next.kind not in (_CLOSERS[opener.kind], "end"):
            items.append(self.expression(_LEVEL_OF[","] + 1))
            if self.next.kind != ",":
                break
            self._take()
        self._close(opener)
        return items

    def _open(self) -> Token:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise Fault(self.next.span, f"the filter is nested too deeply: the limit is {MAX_NESTING} levels")
        return self._take()

    def _close(self, opener: Token) -> None:
        closer = _CLOSERS[opener.kind]
        if self.next.kind in ("end", *_CLOSERS.values()) and self.next.kind != closer:
            raise Fault(opener.span, f"this `{opener.kind}` is never closed", f"Add the `{closer}`.")
        if self.next.kind != closer:
            raise self.unexpected()
        self._nesting -= 1
        self._take()

    def _since(self, first: Token) -> Span:
        return Span(first.span.start, self._last.span.end)
