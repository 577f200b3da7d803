"""One exception for each oa_status."""


class Error(Exception):
    """The base of every error that the library reports."""


class InvalidArgumentError(Error, ValueError):
    """The call is wrong on every device."""


class UnsupportedError(Error, NotImplementedError):
    """The call is legal, but this device, kernel or build cannot do it."""


class NoDeviceError(Error, RuntimeError):
    """There is no such device, or no driver for it."""


class OutOfHostMemoryError(Error, MemoryError):
    """The host's memory ran out."""


class OutOfDeviceMemoryError(Error, MemoryError):
    """The device's memory ran out."""


class CompileError(Error, RuntimeError):
    """The driver or the compiler rejected a kernel."""


class DriverError(Error, RuntimeError):
    """Something else failed below the library."""


class DeviceLostError(Error, RuntimeError):
    """The device no longer works."""


class OverBudgetError(Error, MemoryError):
    """A mask needs more memory than its budget allows."""


class DamagedDataError(Error, ValueError):
    """Stored bytes are cut short, altered or of another kind."""


class NotCachedError(Error, RuntimeError):
    """A kernel needs compiling, and the device is `cached_only`."""


BY_STATUS: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    2: UnsupportedError,
    3: NoDeviceError,
    4: OutOfHostMemoryError,
    5: OutOfDeviceMemoryError,
    6: CompileError,
    7: DriverError,
    8: DeviceLostError,
    9: OverBudgetError,
    10: DamagedDataError,
    11: NotCachedError,
}
