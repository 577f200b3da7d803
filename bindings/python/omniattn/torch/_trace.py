"""Records what a score_mod or a mask_mod does, by calling it with symbols.

This may run at every call, so that nothing the function captures can go stale. So it only takes
notes, and _translate.py gives them a meaning once.

A program is a line for each operation, in Python's syntax, and a last line with the result. `v0`
to `v4` are the score and the four indices, and each line defines the next `v`. Captured tensors,
integers and floats are `t0`, `i0`, `f0` and so on, so their values are no part of it.
"""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from ._errors import TraceError
from ._translate import Captured, Program, canonical_name, describe_result

_ARGUMENTS = ("v0", "v1", "v2", "v3", "v4")
_GETITEM = Tensor.__getitem__

Traced = tuple[Program, list[Tensor]]
_Operator = Callable[["Symbol", Any], "Symbol"]


class Recorder:
    __slots__ = ("device", "floats", "gradients", "integers", "labels", "lines", "tensors")

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.gradients = torch.is_grad_enabled()
        self.lines: list[str] = []
        self.tensors: list[Tensor] = []
        self.labels: dict[int, str] = {}  # of the tensors, by id
        self.integers: list[Any] = []
        self.floats: list[Any] = []

    def arguments(self) -> list["Symbol"]:
        """The score, and the indices of the sequence, head, row and key."""
        return [Symbol(self, label) for label in _ARGUMENTS]

    def finish(self, result: Any) -> Traced:
        lines = "\n".join([*self.lines, self.refer(result)])
        return (lines, tuple(self.integers), tuple(self.floats)), self.tensors

    def refer(self, value: Any) -> str:
        if type(value) is Symbol:
            return value.label
        if isinstance(value, Tensor):
            label = self.labels.get(id(value))
            if label is None:
                label = self.labels[id(value)] = f"t{len(self.tensors)}"
                self.tensors.append(value)
            return label
        if value is None or value is ... or isinstance(value, (bool, str)):
            return repr(value)
        if isinstance(value, (int, torch.SymInt)):
            self.integers.append(value)
            return f"i{len(self.integers) - 1}"
        if isinstance(value, (float, torch.SymFloat)):
            self.floats.append(value)
            return f"f{len(self.floats) - 1}"
        return self._refer_to_other(value)

    def _refer_to_other(self, value: Any) -> str:
        if isinstance(value, (tuple, list)):
            items = "".join([self.refer(item) + "," for item in value])
            return f"({items})" if isinstance(value, tuple) else f"[{items}]"
        if isinstance(value, slice):
            return "slice" + self.refer((value.start, value.stop, value.step))
        if isinstance(value, torch.dtype):
            return str(value)
        if isinstance(value, torch.device):
            return "'device'"
        if isinstance(value, numbers.Real):  # NumPy's
            return self.refer(int(value) if isinstance(value, numbers.Integral) else float(value))
        raise TraceError(f"cannot trace an operand of type {type(value).__name__}")

    def note(self, line: str) -> "Symbol":
        if self.gradients and not torch.is_grad_enabled():  # as in an autograd.Function
            line = f"detach({line})"
        lines = self.lines
        lines.append(line)
        return Symbol(self, f"v{len(lines) + 4}")

    def call(self, name: str, args: Any, kwargs: Any = None) -> "Symbol":
        operands = [self.refer(value) for value in args]
        if kwargs:
            operands += [f"{key}={self.refer(value)}" for key, value in kwargs.items()]
        return self.note(f"{name}({','.join(operands)})")


def _operator(name: str) -> _Operator:
    def record(self: "Symbol", other: Any) -> "Symbol":
        recorder = self.recorder
        operand = other.label if type(other) is Symbol else recorder.refer(other)
        return recorder.note(f"{name}({self.label},{operand})")

    return record


def _operators(name: str) -> tuple[_Operator, _Operator, _Operator]:
    record = _operator(name)

    def reflected(self: "Symbol", other: Any) -> "Symbol":
        return self.recorder.note(f"{name}({self.recorder.refer(other)},{self.label})")

    def in_place(self: "Symbol", other: Any) -> "Symbol":
        return self._become(record(self, other))

    return record, record if name in ("add", "mul") else reflected, in_place


def _prefix(name: str) -> Callable[["Symbol"], "Symbol"]:
    def record(self: "Symbol") -> "Symbol":
        return self.recorder.note(f"{name}({self.label})")

    return record


def _refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise TraceError(f"cannot trace {what}")

    return refuse


@functools.lru_cache(1024)
def _name(function: Any) -> str:
    name: str = getattr(function, "__name__", "")
    if type(function).__module__ == "torch._ops":
        library, name = str(function).split(".")[:2]
        return name if library == "aten" else f"torch.ops.{library}.{name}"
    if not name.isidentifier():
        raise TraceError(f"cannot trace {function!r}")
    return canonical_name(f"Tensor.{name}" if getattr(Tensor, name, None) is function else name)


def _recorder_among(values: Any) -> Recorder | None:
    for value in values:
        if type(value) is Symbol:
            return value.recorder
        if isinstance(value, (tuple, list)):
            found = _recorder_among(value)
            if found is not None:
                return found
    return None


class Symbol:
    """Stands for a tensor whose value depends on the score or an index."""

    __slots__ = ("label", "recorder")
    __array_ufunc__ = None  # NumPy's scalars then leave the operation to the symbol

    def __init__(self, recorder: Recorder, label: str) -> None:
        self.recorder = recorder
        self.label = label

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> "Symbol":
        if function is _GETITEM and type(args[1]) is Symbol:  # most of these calls
            index = args[1]
            return index.recorder.note(f"getitem({index.recorder.refer(args[0])},{index.label})")
        recorder = _recorder_among(args) or _recorder_among(list(kwargs.values()))
        assert recorder is not None
        return recorder.call(_name(function), args, kwargs)

    def _become(self, result: "Symbol") -> "Symbol":
        self.label = result.label
        return self

    @property
    def device(self) -> torch.device:
        return self.recorder.device

    @property
    def dtype(self) -> torch.dtype:
        return self._describe()[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._describe()[1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> tuple[int, ...] | int:
        return self.shape if dim is None else self.shape[dim]

    def _describe(self) -> tuple[torch.dtype, tuple[int, ...]]:
        if self.label in _ARGUMENTS:
            return torch.float32 if self.label == "v0" else torch.int64, ()
        (lines, integers, floats), tensors = self.recorder.finish(self)
        captured = tuple([Captured(x.dtype, tuple(map(int, x.shape))) for x in tensors])
        return describe_result((lines, tuple(map(int, integers)), floats), captured)

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("div")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __lshift__, __rlshift__, __ilshift__ = _operators("lshift")
    __rshift__, __rrshift__, __irshift__ = _operators("rshift")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __div__, __rdiv__, __idiv__ = __truediv__, __rtruediv__, __itruediv__  # in Dynamo's graphs
    __lt__, __le__, __gt__, __ge__ = (_operator(name) for name in ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __getitem__ = _operator("getitem")
    __neg__, __pos__ = _prefix("neg"), _prefix("positive")
    __abs__, __invert__ = _prefix("abs"), _prefix("bitwise_not")

    __bool__ = _refusal(
        "a Python condition (if, and, or, not, min, max, a < b < c) on the score or an index; "
        "write torch.where, &, |, ~, torch.minimum or torch.maximum"
    )
    __index__ = __int__ = __float__ = item = tolist = _refusal(
        "the score or an index as a Python number (item, int, float, math's functions, an index "
        "of a list); use PyTorch's functions, and keep tables in tensors"
    )
    __iter__ = _refusal("iteration over a traced value; index it instead")
    __setitem__ = _refusal("assignment to part of a traced value")


def _method(name: str) -> Callable[..., Symbol]:
    operation, in_place = canonical_name("Tensor." + name.removesuffix("_")), name.endswith("_")

    def method(self: Symbol, *args: Any, **kwargs: Any) -> Symbol:
        result = self.recorder.call(operation, (self, *args), kwargs)
        return self._become(result) if in_place else result

    return method


# A symbol has all of a tensor's methods, so that the translation can refuse one by name.
for _each in dir(Tensor):
    if _each[0] != "_" and callable(getattr(Tensor, _each)) and not hasattr(Symbol, _each):
        setattr(Symbol, _each, _method(_each))


def trace(function: Callable[..., Any], device: torch.device, *, score: bool) -> Traced:
    """Calls a score_mod, or without `score` a mask_mod."""
    recorder = Recorder(device)
    b, h = Symbol(recorder, "v1"), Symbol(recorder, "v2")
    q, kv = Symbol(recorder, "v3"), Symbol(recorder, "v4")
    result = function(Symbol(recorder, "v0"), b, h, q, kv) if score else function(b, h, q, kv)
    return recorder.finish(result)
