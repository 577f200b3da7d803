"""The caller's arrays as tensors, and conversions of those on the host."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _dlpack
from ._descriptors import DTYPE_CODES
from ._errors import InvalidArgumentError, UnsupportedError
from ._frameworks import DTYPE_NAMES, STAND_INS, framework_of
from ._library import check
from ._tensor import BLOCK_DTYPES, BLOCK_ELEMENTS, ITEM_BYTES, Tensor, item_shape

FLOAT_DTYPES = ("f64", "f32", "f16", "bf16", "f8_e4m3")

_BY_NUMPY_NAME = {name: dtype for dtype, name in DTYPE_NAMES.items()}
_MOST_SPAN = 4  # times its elements' bytes, past which a view is cheaper packed than uploaded


def _storage(dtype: str) -> np.dtype[Any]:
    if dtype in BLOCK_DTYPES:
        return np.dtype((np.void, ITEM_BYTES[dtype]))
    return np.dtype(STAND_INS.get(dtype) or DTYPE_NAMES[dtype])


class _Exposed:
    """Shows host memory to NumPy, which then holds this object and so the owner."""

    def __init__(self, array: "Array") -> None:
        tensor = array.tensor
        self.owner = array.owner
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.address, True),
            "typestr": _storage(tensor.dtype).str,
            "shape": item_shape(tensor.dtype, tensor.shape),
            "strides": tensor.strides,
        }


class Array(NamedTuple):
    tensor: Tensor
    owner: object
    gpu: int | None = None  # the index of its CUDA device, or None on the host
    writable: bool = True

    def bits(self) -> NDArray[Any]:
        """A view of a host array, with stand-ins for the types that NumPy lacks."""
        dtype, shape = self.tensor.dtype, self.tensor.shape
        if 0 in shape:  # it may have no address
            return np.empty(item_shape(dtype, shape), _storage(dtype))
        return np.asarray(_Exposed(self))


def from_bits(bits: NDArray[Any], dtype: str) -> Array:
    shape = bits.shape
    if dtype in BLOCK_DTYPES:
        shape = (*shape[:-1], shape[-1] * BLOCK_ELEMENTS)
    tensor = Tensor(bits.ctypes.data, dtype, shape, bits.strides)
    return Array(tensor, bits, None, bits.flags.writeable)


def new_host_array(shape: tuple[int, ...], dtype: str) -> Array:
    return from_bits(np.zeros(item_shape(dtype, shape), _storage(dtype)), dtype)


def _has_dlpack(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def gpu_of(name: str, value: Any) -> int | None:
    if not _has_dlpack(value):
        return None
    kind, index = value.__dlpack_device__()
    if kind in _dlpack.CUDA_DEVICES:
        return int(index)
    if kind not in _dlpack.HOST_DEVICES:
        raise UnsupportedError(f"{name} is on DLPack's device type {kind}, not the host or CUDA")
    return None


def view(name: str, value: Any) -> Array:
    """The array where it lies. Numbers and lists become NumPy arrays."""
    if _has_dlpack(value):
        framework, gpu = framework_of(value), gpu_of(name, value)
        stream = None if gpu is None else framework.export_stream
        tensor, writable, capsule = _dlpack.borrow(name, framework.exportable(name), stream)
        return Array(tensor, capsule, gpu, writable)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(f"{name} is not an array: {error}") from None
    if array.dtype.name not in _BY_NUMPY_NAME:
        kind = array.dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(f"{name} must be an array of real numbers, but is of {kind}")
    dtype = _BY_NUMPY_NAME[array.dtype.name]
    if not array.dtype.isnative:
        native = array.astype(array.dtype.newbyteorder("="))
        return from_bits(native, dtype)._replace(writable=False)
    return from_bits(array.view(_storage(dtype)), dtype)


def _packed(array: Array) -> Array:
    return from_bits(np.array(array.bits(), order="C"), array.tensor.dtype)


def on_host(name: str, value: Any, *, rows: bool = False) -> Array:
    """The array on the host, copied if the library cannot take its layout.

    With `rows`, its last axis is contiguous.
    """
    if isinstance(value, Array):
        array = value
    else:
        array = view(name, value if gpu_of(name, value) is None else framework_of(value).to_host())
    address, dtype, shape, strides = array.tensor
    size = ITEM_BYTES[dtype]
    unit = 2 if dtype in BLOCK_DTYPES else size
    if (
        any(step < 0 or step % unit for step in (address, *strides))
        or (rows and strides[-1:] != (size,))
        or array.tensor.span() > _MOST_SPAN * size * math.prod(item_shape(dtype, shape))
    ):
        return _packed(array)
    return array


def convert(name: str, array: Array, dtype: str) -> Array:
    """Rounds a host array once, to a float type or to blocks."""
    if array.tensor.dtype == dtype:
        return array
    shape = array.tensor.shape
    if dtype in BLOCK_DTYPES and shape[-1] % BLOCK_ELEMENTS:
        raise InvalidArgumentError(
            f"{name} has a head size of {shape[-1]}, but {dtype} needs a multiple of 32"
        )
    if array.tensor.dtype not in FLOAT_DTYPES:
        array = from_bits(array.bits().astype(np.float64), "f64")
    source, result = _packed(array), new_host_array(shape, dtype)
    check(
        "oa_convert",
        *(result.tensor.address, DTYPE_CODES[dtype]),
        *(source.tensor.address, DTYPE_CODES[source.tensor.dtype]),
        math.prod(shape),
    )
    return result


def integers(name: str, value: Any) -> NDArray[np.int32]:
    """Whole numbers on the host, checked to fit."""
    array = on_host(name, value)
    bits = array.bits()
    if bits.size and array.tensor.dtype[0] not in "iu":
        raise TypeError(f"{name} must hold integers, but is of {array.tensor.dtype}")
    narrow = bits.astype(np.int32, order="C")
    if (narrow != bits).any():
        wide = bits[narrow != bits].flat[0]
        raise InvalidArgumentError(f"{name} holds {wide}, which does not fit 32 bits")
    return narrow


def with_rank(name: str, tensor: Tensor, rank: int, least: int = 0) -> Tensor:
    """Missing leading axes count as 1."""
    missing = rank - len(tensor.shape)
    if not 0 <= missing <= rank - least:
        raise InvalidArgumentError(
            f"{name} has the shape {tensor.shape}, but must have {least} to {rank} axes"
        )
    # Not 0, which the library would take for a result that repeats.
    step = ITEM_BYTES[tensor.dtype] * max(math.prod(tensor.shape), 1)
    return tensor._replace(
        shape=(1,) * missing + tensor.shape, strides=(step,) * missing + tensor.strides
    )


def repeated(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Stretches each axis of 1 to `shape`, and leaves other mismatches to the library."""
    axes = [
        (wanted, 0) if count == 1 else (count, stride)
        for count, stride, wanted in zip(tensor.shape, tensor.strides, shape, strict=True)
    ]
    return tensor._replace(
        shape=tuple(axis[0] for axis in axes), strides=tuple(axis[1] for axis in axes)
    )
