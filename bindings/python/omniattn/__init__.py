"""Attention on any GPU."""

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

__version__: str = _function("oa_version")().decode()

__all__ = [
    "CacheInfo",
    "CompileError",
    "DamagedDataError",
    "Device",
    "DeviceLostError",
    "DriverError",
    "Error",
    "InvalidArgumentError",
    "Mask",
    "NoDeviceError",
    "NotCachedError",
    "OutOfDeviceMemoryError",
    "OutOfHostMemoryError",
    "OverBudgetError",
    "UnsupportedError",
    "devices",
    "get_device",
]
