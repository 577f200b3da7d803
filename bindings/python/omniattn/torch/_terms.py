"""Scalar arithmetic with PyTorch's types and meanings, written out in the expression language.

PyTorch's integers have 64 bits and the language's have 32. So every integer term carries bounds
on PyTorch's value. If they pass int32 the term is *wide*: only its low 32 bits are right, which
is enough for sums, products and bit operations, and anything else is refused.
"""

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from ._errors import IntegerWidthError, TraceError

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
_WHOLE_FLOAT = 2**24  # the bound assumed for a float that becomes an integer
_NAMES = re.compile(r"\b[a-z]+[0-9]*\b")

Number = bool | int | float
Bounds = tuple[int, int]


def literal(value: Number) -> str:
    if isinstance(value, int):
        return str(value).lower()
    rounded = torch.tensor(value, dtype=torch.float64, device="cpu").float().numpy()
    return "(inf - inf)" if math.isnan(value) else str(rounded)


class Sheet:
    """The definitions so far, each distinct and each after its operands."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.numbers: dict[str, Number] = {}  # what came from the caller, and may vary

    def define(self, text: str) -> str:
        return self.names.setdefault(text, f"x{len(self.names)}")

    def constant(self, value: Number) -> "Term":
        return self._weak(f"({literal(value)})", value)

    def number(self, value: Number) -> "Term":
        name = f"n{len(self.numbers)}"
        self.numbers[name] = (
            (value - INT32_MIN) % 2**32 + INT32_MIN if type(value) is int else value
        )
        return self._weak(name, value)

    def _weak(self, text: str, value: Number) -> "Term":
        if isinstance(value, float):
            return Term(self, text, torch.float32, value=value)
        dtype = torch.bool if isinstance(value, bool) else torch.int64
        return Term(self, text, dtype, int(value), int(value), value)

    def needed_for(self, result: str) -> tuple[str, set[str]]:
        """The definitions that `result` depends on, and every name in them."""
        used, lines = set(_NAMES.findall(result)), []
        for text, name in reversed(self.names.items()):
            if name in used:
                used.update(_NAMES.findall(text))
                lines.append(f"{name} = {text};\n")
        return "".join(reversed(lines)), used


@dataclass(frozen=True, eq=False)
class Term:
    sheet: Sheet
    text: str
    dtype: torch.dtype  # PyTorch's; every float is computed as f32
    low: int = 0
    high: int = 1
    value: Number | None = None  # of a Python number, whose type yields to a tensor's

    def __str__(self) -> str:
        return self.text

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    @property
    def is_wide(self) -> bool:
        return self.low < INT32_MIN or self.high > INT32_MAX

    def derive(self, text: str, dtype: torch.dtype, low: int = 0, high: int = 1) -> "Term":
        """A new term, which wraps as an integer of `dtype` does."""
        if dtype.is_floating_point or dtype == torch.bool:
            return Term(self.sheet, self.sheet.define(text), dtype)
        limits = torch.iinfo(dtype)
        if low < limits.min or high > limits.max:
            low, high = limits.min, limits.max
            if limits.bits < 32:
                text = f"((({text}) - {low}) & {high - low}) + {low}"
        return Term(self.sheet, self.sheet.define(text), dtype, low, high)

    def __add__(self, other: "Operand") -> "Term":
        return arithmetic("+", self, other)

    def __sub__(self, other: "Operand") -> "Term":
        return arithmetic("-", self, other)

    def __mul__(self, other: "Operand") -> "Term":
        return arithmetic("*", self, other)

    def __truediv__(self, other: "Operand") -> "Term":
        x, y = unify(to_float(self), other)
        return x.derive(f"{x} / {y}", x.dtype)

    def __neg__(self) -> "Term":
        return self.derive(f"-{self}", self.dtype, -self.high, -self.low)


Operand = Term | Number


def narrow(x: Term, use: str) -> Term:
    if x.is_wide:
        raise IntegerWidthError(
            f"cannot trace {use} of an integer that may be from {x.low} to {x.high}: "
            "expressions have 32-bit integers"
        )
    return x


def cast(x: Term, dtype: torch.dtype) -> Term:
    if dtype.is_complex:
        raise TraceError(f"cannot trace a value of {dtype}")
    if dtype == x.dtype or (x.is_float and dtype.is_floating_point):
        return replace(x, dtype=dtype, value=None)
    if dtype == torch.bool:
        return compare("!=", x, 0)
    if dtype.is_floating_point:
        if x.value is not None and x.is_wide:
            return cast(x.sheet.number(float(x.value)), dtype)
        return x.derive(f"float({narrow(x, 'the conversion to float')})", dtype)
    if x.is_float:
        return x.derive(f"int({x})", dtype, -_WHOLE_FLOAT, _WHOLE_FLOAT)
    return x.derive(f"int({x})" if x.dtype == torch.bool else x.text, dtype, x.low, x.high)


def to_float(x: Term) -> Term:
    return x if x.is_float else cast(x, torch.float32)


def _category(x: Term) -> int:
    return 2 if x.is_float else int(x.dtype != torch.bool)


def unify(*operands: Operand) -> list[Term]:
    """The operands in the type that PyTorch promotes them to."""
    sheet = next(x.sheet for x in operands if isinstance(x, Term))
    terms = [x if isinstance(x, Term) else sheet.constant(x) for x in operands]
    highest = [x for x in terms if _category(x) == max(map(_category, terms))]
    deciding = [x for x in highest if x.value is None] or highest
    dtype = functools.reduce(torch.promote_types, [x.dtype for x in deciding])
    return [cast(x, dtype) for x in terms]


def _corners(function: Callable[[int, int], int], x: Bounds, y: Bounds) -> Bounds:
    values = list(itertools.starmap(function, itertools.product(x, y)))
    return min(values), max(values)


def _magnitude(*terms: Term) -> int:
    return max(max(-x.low, x.high) for x in terms)


def arithmetic(sign: str, a: Operand, b: Operand) -> Term:
    x, y = unify(a, b)
    if x.dtype == torch.bool:
        if sign == "-":
            raise TraceError("cannot trace the difference of two bools, which PyTorch refuses")
        return bitwise("|" if sign == "+" else "&", x, y)
    function = {"+": operator.add, "-": operator.sub, "*": operator.mul}[sign]
    bounds = _corners(function, (x.low, x.high), (y.low, y.high))
    return x.derive(f"{x} {sign} {y}", x.dtype, *bounds)


def floor_divide(a: Operand, b: Operand) -> Term:
    x, y = (narrow(term, "a division") for term in unify(a, b))
    bounds = (-_magnitude(x), _magnitude(x))
    if y.low > 0 or y.high < 0:
        bounds = _corners(operator.floordiv, (x.low, x.high), (y.low, y.high))
    return x.derive(f"{x} // {y}", x.dtype, *bounds)


def remainder(a: Operand, b: Operand) -> Term:
    x, y = unify(a, b)
    if not (y.low == y.high > 0 and 2**32 % y.low == 0):  # otherwise the low bits decide
        narrow(x, "a remainder")
    narrow(y, "a remainder")
    return x.derive(f"{x} % {y}", x.dtype, min(y.low + 1, 0), max(y.high - 1, 0))


def _integers(sign: str, a: Operand, b: Operand) -> list[Term]:
    terms = unify(a, b)
    if terms[0].is_float:
        raise TraceError(f"cannot trace {sign} on floats, which PyTorch refuses")
    return terms


def bitwise(sign: str, a: Operand, b: Operand) -> Term:
    x, y = _integers(sign, a, b)
    if x.dtype == torch.bool:
        return x.derive(f"{x} {sign} {y}", torch.bool)
    reach = 1 << _magnitude(x, y).bit_length()
    bounds = (0 if min(x.low, y.low) >= 0 else -reach, reach - 1)
    if not (x.is_wide or y.is_wide):
        bounds = (max(bounds[0], INT32_MIN), min(bounds[1], INT32_MAX))
    if sign == "&" and max(x.low, y.low) >= 0:
        bounds = (0, min(term.high for term in (x, y) if term.low >= 0))
    return x.derive(f"{x} {sign} {y}", x.dtype, *bounds)


def shift(sign: str, a: Operand, b: Operand) -> Term:
    x, count = _integers(sign, a, b)
    narrow(count, "a shift")
    if sign == ">>":
        narrow(x, "a shift to the right")
    counts = (0, 64) if count.low < 0 else (min(count.low, 64), min(count.high, 64))
    low, high = _corners(
        operator.lshift if sign == "<<" else operator.rshift, (x.low, x.high), counts
    )
    return x.derive(f"{x} {sign} {count}", x.dtype, min(low, 0), max(high, 0))


def compare(sign: str, a: Operand, b: Operand) -> Term:
    x, y = unify(a, b)
    if (x.is_wide or y.is_wide) and (x.high < y.low or y.high < x.low):  # as with sys.maxsize
        holds = sign == "!=" or sign[0] == ("<" if x.high < y.low else ">")
        return cast(x.sheet.constant(holds), torch.bool)
    return x.derive(f"{narrow(x, 'a comparison')} {sign} {narrow(y, 'a comparison')}", torch.bool)


def extreme(name: str, a: Operand, b: Operand) -> Term:
    x, y = unify(a, b)
    if x.dtype == torch.bool:
        return bitwise("|" if name == "max" else "&", x, y)
    choose = max if name == "max" else min
    if (x.is_wide or y.is_wide) and (x.high < y.low or y.high < x.low):
        return choose(x, y, key=lambda term: term.low)
    text = f"{name}({narrow(x, name)}, {narrow(y, name)})"
    return x.derive(text, x.dtype, choose(x.low, y.low), choose(x.high, y.high))


def absolute(x: Term) -> Term:
    return x.derive(f"abs({narrow(x, 'abs')})", x.dtype, max(x.low, -x.high, 0), _magnitude(x))


def where(condition: Term, a: Operand, b: Operand) -> Term:
    a, b = (x if isinstance(x, Term) else condition.sheet.constant(x) for x in (a, b))
    x, y = unify(a, b)
    text = f"{cast(condition, torch.bool)} ? {x} : {y}"
    return x.derive(text, x.dtype, min(x.low, y.low), max(x.high, y.high))


def function(name: str, *operands: Term) -> Term:
    """One of the language's functions of floats."""
    terms = unify(*map(to_float, operands))
    return terms[0].derive(f"{name}({', '.join(map(str, terms))})", terms[0].dtype)
