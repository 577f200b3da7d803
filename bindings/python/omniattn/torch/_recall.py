"""Saves tracing a function again when the result is certain to be the same.

That is so if its code can reach nothing but numbers, tensors, PyTorch's operations and other such
functions, and if it hands its tensors to symbols without looking at them. The numbers and the code
are then the key, and the tensors are collected afresh. Any other function is traced at every call.
"""

import builtins
import dis
import math
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ._elementwise import ALIASES, ELEMENTWISE
from ._trace import Symbol, Traced, trace
from ._translate import Program
from ._vectors import VECTOR_OPERATIONS

_KEPT = 1024
_MOST_VALUES = 256  # which also ends a recursion
_TENSORS = frozenset((Tensor, torch.nn.Parameter))
_CONSTANTS = frozenset((int, float, bool, str, type(None), torch.dtype))
_OPERATIONS = {*ELEMENTWISE, *VECTOR_OPERATIONS, *ALIASES}
_ATTRIBUTES = {*_OPERATIONS, "device", "dtype", "inf", "nn", "functional", "float32", "int32"}
_BUILTINS = ("abs", "bool", "float", "int", "len", "max", "min", "range", "sum")
# Objects whose attributes of those names never change, and which have no state of their own.
_FIXED = {id(each) for each in (math, torch, functional, *map(vars(builtins).get, _BUILTINS))}
_WRITES = ("STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_", "IMPORT_")
_READS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")

# Hashing code is slow, so both go by its id, and the first keeps that id from reuse.
_codes: dict[int, tuple[CodeType, tuple[str, ...] | None]] = {}
_programs: dict[tuple[Any, ...], tuple[Program, list[int] | None] | None] = {}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _globals_read(code: CodeType) -> tuple[str, ...] | None:
    """None if the code has effects, or reads attributes that could change."""
    names = set()
    for step in _instructions(code):
        if (
            step.opname.startswith(_WRITES)
            or step.opname in ("LOAD_NAME", "MATCH_CLASS")
            or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
            or (step.opname in _READS and step.argval not in _ATTRIBUTES)
        ):
            return None
        if step.opname == "LOAD_GLOBAL":
            names.add(step.argval)
    return tuple(names)


def _add_code(code: CodeType) -> tuple[CodeType, tuple[str, ...] | None]:
    if len(_codes) >= _KEPT:
        return code, None
    return _codes.setdefault(id(code), (code, _globals_read(code)))


def _survey(function: object, *context: object) -> tuple[tuple[Any, ...], list[Tensor]] | None:
    """The key, and the tensors that the function can reach."""
    key = list(context)
    tensors: list[Tensor] = []
    places: dict[int, int] = {}
    values: list[Any] = [function]
    for value in values:
        kind = type(value)
        if kind is FunctionType:
            code_id = id(value.__code__)
            names = (_codes.get(code_id) or _add_code(value.__code__))[1]
            if names is None or value.__kwdefaults__ or len(values) > _MOST_VALUES:
                return None
            key += (kind, code_id)
            for cell in value.__closure__ or ():
                values.append(cell.cell_contents)
            for name in names:
                scope = value.__globals__ if name in value.__globals__ else vars(builtins)
                values.append(scope[name])
            if value.__defaults__:
                key.append(...)
                values.append(value.__defaults__)
        elif kind in _TENSORS:
            key += (value.dtype, places.setdefault(id(value), len(tensors)))
            tensors.append(value)
        elif kind in _CONSTANTS:
            key += (kind, value if value or kind is not float else repr(value))  # -0.0 is not 0.0
        elif kind is tuple:
            key += (kind, len(value))
            values += value
        elif id(value) in _FIXED:
            key.append(value)
        else:
            return None
    return tuple(key), tensors


class _Watch(TorchFunctionMode):
    """Notes whether PyTorch did any work of its own, whose result could differ next time."""

    computed = False

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.computed = self.computed or Symbol not in types
        return function(*args, **(kwargs or {}))


def recall(function: Callable[..., Any], device: torch.device, *, score: bool) -> Traced:
    """What `trace` gives."""
    try:
        found = _survey(function, score, device)
    except (KeyError, ValueError):  # a variable that is not yet assigned
        found = None
    if found is None:
        return trace(function, device, score=score)
    key, tensors = found
    known = _programs.get(key)
    if known is not None:
        return known[0], tensors if known[1] is None else [tensors[at] for at in known[1]]
    if key in _programs:
        return trace(function, device, score=score)
    with _Watch() as watch:
        program, used = trace(function, device, score=score)
    if len(_programs) >= _KEPT:
        _programs.clear()
    places = {id(tensor): at for at, tensor in enumerate(tensors)}
    _programs[key] = None
    if not watch.computed and all(id(tensor) in places for tensor in used):
        order = [places[id(tensor)] for tensor in used]
        _programs[key] = (program, None if order == list(range(len(tensors))) else order)
    return program, used
