"""Attention on any GPU."""

from ._attention import Gradients, attention, backward, last_call
from ._call import CallInfo
from ._device import CacheInfo, Device, devices, get_device
from ._errors import (
    CompileError,
    DamagedDataError,
    DeviceLostError,
    DriverError,
    Error,
    InvalidArgumentError,
    NoDeviceError,
    NotCachedError,
    OutOfDeviceMemoryError,
    OutOfHostMemoryError,
    OverBudgetError,
    UnsupportedError,
)
from ._library import function as _function
from ._mask import Mask
from ._options import Options
from ._utilities import kv_append, merge

__version__: str = _function("oa_version")().decode()

__all__ = [
    "CacheInfo",
    "CallInfo",
    "CompileError",
    "DamagedDataError",
    "Device",
    "DeviceLostError",
    "DriverError",
    "Error",
    "Gradients",
    "InvalidArgumentError",
    "Mask",
    "NoDeviceError",
    "NotCachedError",
    "Options",
    "OutOfDeviceMemoryError",
    "OutOfHostMemoryError",
    "OverBudgetError",
    "UnsupportedError",
    "attention",
    "backward",
    "devices",
    "get_device",
    "kv_append",
    "last_call",
    "merge",
]
