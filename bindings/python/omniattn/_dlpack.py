"""Reads a DLPack capsule. It is borrowed and not consumed, so its producer still frees it."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

from ._errors import UnsupportedError
from ._tensor import Tensor

HOST_DEVICES = (1, 3, 11)  # kDLCPU, and CUDA's and ROCm's pinned memory
CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged
_READ_ONLY = 1

# By DLDataTypeCode and bits.
_DTYPES = {
    **{(0, bits): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"u{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"f{bits}" for bits in (16, 32, 64)},
    (4, 16): "bf16",
    (6, 8): "bool",
    (10, 8): "f8_e4m3",
}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager_ctx", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("dl_tensor", _DLTensor),
    )


# Prototypes of our own, since those on ctypes.pythonapi's functions are shared by the process.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def borrow(name: str, array: Any, stream: int | None) -> tuple[Tensor, bool, object]:
    """The array's memory, whether it may be written, and the capsule that keeps it alive."""
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # from before DLPack 1.0
        capsule = array.__dlpack__(stream=stream)
    if _capsule_name(capsule) == b"dltensor_versioned":
        address = _capsule_pointer(capsule, b"dltensor_versioned")
        managed = _DLManagedTensorVersioned.from_address(address)
        if managed.major != 1:
            raise UnsupportedError(f"{name} came as DLPack {managed.major}, and not 1")
        source, writable = managed.dl_tensor, not managed.flags & _READ_ONLY
    else:
        source, writable = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor")), True

    dtype = _DTYPES.get((source.code, source.bits))
    if dtype is None or source.lanes != 1:
        raise TypeError(
            f"{name} has the dtype {getattr(array, 'dtype', '?')}, which is not supported"
        )
    address = (source.data or 0) + source.byte_offset
    shape = tuple(source.shape[: source.ndim])
    if source.strides:
        tensor = Tensor.strided(address, dtype, shape, source.strides[: source.ndim])
    else:
        tensor = Tensor.contiguous(address, dtype, shape)
    return tensor, writable, capsule
