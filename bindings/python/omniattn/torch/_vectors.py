"""Indexing, and small tensors as arrays of terms, whose operations are written out in full."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from ._elementwise import ELEMENTWISE
from ._errors import TraceError
from ._terms import Bounds, Sheet, Term, bitwise, cast, compare, extreme, narrow, where

_MOST_ELEMENTS = 256
_MOST_AXES = 4

Array = npt.NDArray[Any]


@dataclass(frozen=True)
class View:
    """Part of a captured tensor. Nothing is read until it is used as a value."""

    sheet: Sheet
    name: str
    dtype: torch.dtype
    bounds: Bounds  # of its elements, if they are integers
    axes: tuple[Term | range, ...]  # for each axis, the index or the part that is left

    def read(self) -> Array:
        if len(self.axes) > _MOST_AXES:
            raise TraceError(f"cannot trace a captured tensor with {len(self.axes)} axes, over 4")
        shape = tuple(len(axis) for axis in self.axes if isinstance(axis, range))
        if math.prod(shape) > _MOST_ELEMENTS:
            raise TraceError(
                f"cannot trace a value of shape {shape}: vectors are written out element by "
                f"element, up to {_MOST_ELEMENTS}"
            )
        elements = np.empty(shape, object)
        for place in np.ndindex(shape):
            free = iter(place)
            index = [axis[next(free)] if isinstance(axis, range) else axis for axis in self.axes]
            text = f"{self.name}[{', '.join(map(str, index))}]" if index else self.name
            elements[place] = Term(self.sheet, self.sheet.define(text), self.dtype, *self.bounds)
        return elements


Value = View | Term | Array


def array(value: Value) -> Array:
    return value.read() if isinstance(value, View) else np.asarray(value, object)


def plain(value: Any) -> Any:
    """An argument that gives structure, such as an axis, as Python's own values."""
    if isinstance(value, tuple | list):
        return tuple(map(plain, value))
    if isinstance(value, slice):
        return slice(*plain((value.start, value.stop, value.step)))
    if isinstance(value, Term) and value.value is not None:
        return value.value
    if isinstance(value, View | Term | np.ndarray):
        raise TraceError(
            "cannot trace a slice, an axis or an index of a computed vector that is itself traced"
        )
    return value


def elementwise(operation: Callable[..., Term], *args: Any, **kwargs: Any) -> Array:
    """Broadcasts the operation over those arguments that are tensors."""
    operands = [*args, *kwargs.values()]
    places = [at for at, x in enumerate(operands) if isinstance(x, View | Term | np.ndarray)]

    def apply(*elements: Term) -> Term:
        filled = list(operands)
        for at, element in zip(places, elements, strict=True):
            filled[at] = element
        return operation(
            *filled[: len(args)], **dict(zip(kwargs, filled[len(args) :], strict=True))
        )

    return array(np.frompyfunc(apply, len(places), 1)(*(array(operands[at]) for at in places)))


def _position(axis: range, index: Value) -> Term:
    elements = array(index)
    if elements.ndim:
        raise TraceError("cannot trace indexing with a vector; index with one scalar at a time")
    term: Term = elements.item()
    if term.is_float or term.dtype == torch.bool:
        raise TraceError(f"cannot trace an index of {term.dtype}")
    term = cast(narrow(term, "the use as an index"), torch.int64)
    if term.low < 0:  # counts from the end, where the language would clamp
        wrapped = where(compare("<", term, 0), term + term.sheet.number(len(axis)), term)
        term = replace(wrapped, low=min(term.low + len(axis), 0), high=len(axis))
    if (axis.start, axis.step) != (0, 1):
        term = term * term.sheet.number(axis.step) + term.sheet.number(axis.start)
    return term


def _getitem(input: Value, index: Any) -> Value:
    items = list(index) if isinstance(index, tuple) else [index]
    if any(isinstance(item, list) for item in items):
        raise TraceError("cannot trace indexing with a list")
    if not isinstance(input, View) or any(item is None for item in items):
        return array(array(input)[plain(index)])
    axes = list(input.axes)
    free = [(at, axis) for at, axis in enumerate(axes) if isinstance(axis, range)]
    for at, item in enumerate(items):
        if item is ...:
            items[at : at + 1] = [slice(None)] * (len(free) - len(items) + 1)
            break
    if len(items) > len(free):
        raise TraceError(f"cannot trace {len(items)} indices on a tensor with {len(free)} axes")
    for (at, axis), item in zip(free, items, strict=False):
        axes[at] = axis[plain(item)] if isinstance(item, slice) else _position(axis, item)
    return replace(input, axes=tuple(axes))


def _reduction(
    combine: Callable[[Term, Term], Term], start: Callable[[Term], Term] = lambda x: x
) -> Callable[..., Array]:
    def reduce(input: Value, dim: Any = None, keepdim: bool = False) -> Array:
        elements = elementwise(start, input)
        axes = plain(dim) if elements.ndim else None
        for axis in range(elements.ndim) if axes is None else np.atleast_1d(axes):
            elements = np.frompyfunc(combine, 2, 1).reduce(elements, axis, keepdims=True)
        return elements if keepdim else elements.squeeze(axes)

    return reduce


def _widened(x: Term) -> Term:
    return x if x.is_float else cast(x, torch.int64)


_sum = _reduction(Term.__add__, _widened)
_as_bool = functools.partial(cast, dtype=torch.bool)


def _mean(input: Value, dim: Any = None, keepdim: bool = False) -> Array:
    total = _sum(input, dim, keepdim)
    return elementwise(Term.__truediv__, total, array(input).size // total.size)


def _dot(input: Value, other: Value) -> Array:
    if array(input).ndim != 1 or array(input).shape != array(other).shape:
        raise TraceError("cannot trace a product of anything but two vectors of one length")
    return _sum(elementwise(Term.__mul__, input, other))


def _min_or_max(name: str) -> Callable[..., Array]:
    choose = functools.partial(extreme, name)

    def operation(input: Value, other: Value | None = None) -> Array:
        if isinstance(other, Term) and other.value is not None:
            raise TraceError(f"cannot trace {name} along an axis, with its indices; use a{name}")
        return _reduction(choose)(input) if other is None else elementwise(choose, input, other)

    return operation


def _new_full(input: Value, size: Sequence[Term], fill_value: Any, **options: Any) -> Array:
    element = ELEMENTWISE["full_like"](array(input).flat[0], fill_value, **options)
    return np.full(plain(size), element, object)


def _reshape(input: Value, *shape: Any) -> Array:
    return array(input).reshape(*plain(shape))


def _squeeze(input: Value, dim: Any = None) -> Array:
    elements, axis = array(input), plain(dim)
    if axis is not None and (elements.ndim == 0 or elements.shape[axis] != 1):
        return elements
    return elements.squeeze(axis)


VECTOR_OPERATIONS: dict[str, Callable[..., Value]] = {
    "getitem": _getitem,
    "sum": _sum,
    "mean": _mean,
    "prod": _reduction(Term.__mul__, _widened),
    "any": _reduction(functools.partial(bitwise, "|"), _as_bool),
    "all": _reduction(functools.partial(bitwise, "&"), _as_bool),
    "amax": _reduction(functools.partial(extreme, "max")),
    "amin": _reduction(functools.partial(extreme, "min")),
    "max": _min_or_max("max"),
    "min": _min_or_max("min"),
    "dot": _dot,
    "stack": lambda tensors, dim=0: np.stack([array(x) for x in tensors], plain(dim)),
    "unsqueeze": lambda input, dim: np.expand_dims(array(input), plain(dim)),
    "squeeze": _squeeze,
    "reshape": _reshape,
    "view": _reshape,
    "new_full": _new_full,
    "new_zeros": functools.partial(_new_full, fill_value=0),
    "new_ones": functools.partial(_new_full, fill_value=1),
}
