"""Where PyTorch's tensors run, and how the core package describes them."""

from typing import Any

import torch
from torch import Tensor

from .. import _tensor
from .._device import Device, get_device
from .._errors import UnsupportedError

_DTYPES = {
    **{torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16", torch.float64: "f64"},
    **{torch.int8: "i8", torch.int16: "i16", torch.int32: "i32", torch.int64: "i64"},
    **{torch.uint8: "u8", torch.uint16: "u16", torch.uint32: "u32", torch.uint64: "u64"},
    **{torch.bool: "bool", torch.float8_e4m3fn: "f8_e4m3"},
}

_cpu_device: str | Device = "vulkan"


def set_cpu_device(device: str | Device) -> str | Device:
    """Chooses the device that CPU tensors are copied to, and returns the previous choice."""
    global _cpu_device
    get_device(device)
    previous, _cpu_device = _cpu_device, device
    return previous


def cpu_device() -> str | Device:
    return _cpu_device


def device_for(place: torch.device) -> Device:
    if place.type == "cpu":
        return get_device(_cpu_device)
    if place.type == "cuda" and torch.version.hip is None:
        return get_device(f"cuda:{place.index}")
    raise UnsupportedError(f"the tensors are on {place}, but must be on the CPU or an NVIDIA GPU")


def describe(name: str, tensor: Tensor) -> _tensor.Tensor:
    if tensor.dtype not in _DTYPES:
        raise UnsupportedError(f"{name} has the dtype {tensor.dtype}, which omniattn cannot read")
    dtype = _DTYPES[tensor.dtype]
    return _tensor.Tensor.strided(tensor.data_ptr(), dtype, tensor.shape, tensor.stride())


# What Inductor's own code calls. The public forms each take a microsecond or more longer.
current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)
current_device: Any = getattr(torch._C, "_cuda_getDevice", None)
empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu
empty_on_current_device = torch._C._dynamo.guards._empty_strided_cuda
