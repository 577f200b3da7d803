"""Fills the library's structs from Python values, refusing what ctypes would truncate."""

import ctypes
import functools
import operator
import struct
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from . import _abi as abi
from ._errors import InvalidArgumentError
from ._tensor import Tensor

Scalar = bool | int | float
Input = Tensor | Scalar  # of an expression
Struct = TypeVar("Struct", bound=ctypes.Structure)

DTYPE_CODES = {name: code for code, name in enumerate(abi.DTYPES) if code}
_TENSOR = struct.Struct("=QQii8q")
_PADDING = [(0,) * (4 - rank) for rank in range(5)]


def integer(name: str, value: Any, kind: Any = ctypes.c_int64) -> int:
    try:
        whole = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, but is {value!r}") from None
    if kind(whole).value != whole:
        sign = "a signed" if kind(-1).value < 0 else "an unsigned"
        raise InvalidArgumentError(
            f"{name} is {whole}, which does not fit {sign} {8 * ctypes.sizeof(kind)}-bit integer"
        )
    return whole


def real(name: str, value: Any) -> float:
    if not hasattr(value, "__float__") or isinstance(value, str):
        raise TypeError(f"{name} must be a number, but is {value!r}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if hasattr(value, "__len__") or value not in (False, True):
        raise TypeError(f"{name} must be True or False, but is {value!r}")
    return bool(value)


def text(name: str, value: object) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, but is {value!r}")
    if "\0" in value:
        raise InvalidArgumentError(f"{name} has a NUL character")
    return value.encode(errors="replace")


def dtype_code(name: str, value: str) -> int:
    if value not in DTYPE_CODES:
        raise InvalidArgumentError(f"{name} is {value!r}, not one of {', '.join(DTYPE_CODES)}")
    return DTYPE_CODES[value]


def tensor(name: str, value: Tensor) -> abi.oa_tensor:
    address, dtype, shape, strides = value
    rank = len(shape)
    if rank > 4:
        raise InvalidArgumentError(f"{name} has {rank} axes, but the most is 4")
    rest = _PADDING[rank]
    span = max(value.span(), 0)  # the library refuses negative strides by name
    return abi.oa_tensor.from_buffer_copy(
        _TENSOR.pack(address, span, DTYPE_CODES[dtype], rank, *shape, *rest, *strides, *rest)
    )


_CONVERSIONS: dict[Any, Callable[[str, Any], object]] = {
    abi.oa_tensor: tensor,
    abi.oa_dtype: dtype_code,
    abi.oa_optional_f32: lambda name, value: (real(name, value), 1),
    abi.oa_optional_i32: lambda name, value: (integer(name, value, ctypes.c_int32), 1),
    ctypes.c_bool: flag,
    ctypes.c_char_p: text,
    **{
        kind: functools.partial(integer, kind=kind)
        for kind in (ctypes.c_int32, ctypes.c_uint32, ctypes.c_int64, ctypes.c_uint64)
    },
}


@functools.cache
def field_types(kind: type[ctypes.Structure]) -> dict[str, Any]:
    return {field[0]: field[1] for field in kind._fields_}


def describe(kind: type[Struct], /, **fields: object) -> Struct:
    """A sized struct with these fields. None leaves a field at its default."""
    result = kind(ctypes.sizeof(kind))
    types = field_types(kind)
    for name, value in fields.items():
        if name not in types:
            raise TypeError(f"{kind.__name__} has no field {name!r}")
        if value is not None:
            convert = _CONVERSIONS.get(types[name])
            setattr(result, name, convert(name, value) if convert else value)
    return result


def scalar_dtype(value: Scalar) -> str:
    if isinstance(value, bool):
        return "bool"
    return "i32" if isinstance(value, int) else "f32"


def expression_inputs(inputs: Mapping[str, Input]) -> "ctypes.Array[abi.oa_expr_input]":
    entries = (abi.oa_expr_input * len(inputs))()
    for index, (name, value) in enumerate(inputs.items()):
        entry = entries[index]
        entry.name = text("the name of an expression's input", name)
        if isinstance(value, Tensor):
            entry.tensor = tensor(name, value)
        else:
            entry.scalar_dtype = DTYPE_CODES[scalar_dtype(value)]
            entry.scalar = integer(name, value, ctypes.c_int32) if type(value) is int else value
    return entries
