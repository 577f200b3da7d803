"""Devices, and the process's shared ones."""

import ctypes
import functools
import importlib.util
import logging
import re
import threading
from pathlib import Path
from typing import NamedTuple

from . import _abi as abi
from ._descriptors import describe
from ._errors import Error, InvalidArgumentError, NoDeviceError, UnsupportedError
from ._library import Handle, check, create, written_bytes
from ._plan import make_converter, make_plan

_KEPT_PLANS = 1024  # the device keeps the kernels, so a plan that is made again compiles nothing
_MAX_DEVICES = 64  # of one backend
_LOG_LEVELS = (logging.INFO, logging.WARNING, logging.ERROR)
_NO_VULKAN = Path(__file__).with_name("no-vulkan.txt")  # where a wheel's build says why
_logger = logging.getLogger("omniattn")


def _write_log(_user: int | None, level: int, message: bytes) -> None:
    _logger.log(_LOG_LEVELS[level], "%s", message.decode(errors="replace"))


_log = abi.oa_log_fn(_write_log)


def _parse(name: str | None) -> tuple[str, int]:
    if name is None:
        return "any", 0
    if not isinstance(name, str):
        raise TypeError(f"device must be a string or an omniattn.Device, but is {name!r}")
    match = re.fullmatch(r"(vulkan|cuda|reference)(?::([0-9]+))?", name)
    if not match:
        raise InvalidArgumentError(f"device is {name!r}, not vulkan[:N], cuda[:N] or reference")
    return match[1], int(match[2] or 0)


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


@functools.cache
def _load_nvrtc_wheel() -> None:
    """NVIDIA's wheel is not on the library path, but once loaded it is found by name."""
    if not _loads("libcuda.so.1"):
        return
    package = importlib.util.find_spec("nvidia")
    for folder in (package and package.submodule_search_locations) or ():
        for path in sorted(Path(folder).glob("*/lib/libnvrtc*.so.*")):
            if ".alt." not in path.name:
                _loads(str(path))


class CacheInfo(NamedTuple):
    """Of one imported cache blob."""

    usable_entries: int
    foreign_entries: int  # for another backend, architecture or version of the kernels


class Device:
    """One GPU on one backend, with its own queue, kernels and plans.

    `name` is "vulkan[:N]", "cuda[:N]", "reference", or None for the best GPU. The options are
    oa_device_desc's. The device closes when it and all that was made on it are gone.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        validate: bool = False,
        no_matrix_units: bool = False,
        max_shared_bytes: int | None = None,
        cached_only: bool = False,
        max_submit_flops: int | None = None,
    ) -> None:
        backend, index = _parse(name)
        if backend in ("any", "cuda") and not cached_only:
            _load_nvrtc_wheel()
        desc = describe(
            abi.oa_device_desc,
            backend=abi.BACKENDS.index(backend),
            index=index,
            validate=validate,
            no_matrix_units=no_matrix_units,
            max_shared_bytes=max_shared_bytes,
            cached_only=cached_only,
            max_submit_flops=max_submit_flops,
            log=_log,
        )
        try:
            self._handle: Handle = create("oa_device_open", desc, destroy="oa_device_close")
        except (NoDeviceError, UnsupportedError) as error:
            if backend in ("any", "vulkan") and _NO_VULKAN.exists():
                raise type(error)(f"{error}. {_NO_VULKAN.read_text()}") from None
            raise
        self._plan = functools.lru_cache(_KEPT_PLANS)(functools.partial(make_plan, self._handle))
        self._converter = functools.cache(functools.partial(make_converter, self._handle))

        info = describe(abi.oa_device_info)
        check("oa_device_get_info", self._handle, info)
        self.backend: str = abi.BACKENDS[info.backend]
        self.index: int = info.index
        self.id = "reference" if self.backend == "reference" else f"{self.backend}:{self.index}"
        self.name: str = info.name.decode(errors="replace")
        self.driver: str = info.driver.decode(errors="replace")
        self.software: bool = info.is_software
        self.memory_bytes: int = info.memory_bytes
        self.shared_bytes: int = info.shared_bytes
        self.kernels: tuple[str, ...] = tuple(
            kernel.decode() for kernel in info.kernels[: info.kernel_count]
        )

    def __repr__(self) -> str:
        return f"<omniattn.Device {self.id}: {self.name}>"

    def export_cache(self, *, current_only: bool = False) -> bytes:
        """What the device has compiled and imported, as a cache blob."""
        contents = abi.OA_CACHE_CURRENT if current_only else abi.OA_CACHE_ALL
        return written_bytes("oa_cache_export", self._handle, contents)

    def import_cache(self, blob: bytes) -> CacheInfo:
        """Takes a blob's kernels. They are code that the GPU will run, so trust its source."""
        data = bytes(memoryview(blob))
        info = describe(abi.oa_cache_info)
        check("oa_cache_import", self._handle, data, len(data), info)
        self._plan.cache_clear()  # only new plans take its tuned settings
        return CacheInfo(info.usable_entries, info.foreign_entries)


_shared: dict[str | None, Device] = {}
_opening = threading.Lock()


def get_device(name: str | Device | None = None) -> Device:
    """The device that every call with this `device` shares. It opens once, and stays open."""
    if isinstance(name, Device):
        return name
    if name not in _shared:
        backend, index = _parse(name)
        with _opening:
            known = _shared.get(name) or _shared.get(f"{backend}:{index}")
            device = known or Device(name)
            _shared[name] = _shared.setdefault(f"{device.backend}:{device.index}", device)
    return _shared[name]


def devices() -> list[Device]:
    """The usable devices, best first, and last the reference. Others are logged with the reason."""
    found = []
    for backend in ("cuda", "vulkan"):
        for index in range(_MAX_DEVICES):
            try:
                found.append(get_device(f"{backend}:{index}"))
            except NoDeviceError as error:
                if index == 0:
                    _logger.info("%s is unavailable: %s", backend, error)
                break
            except Error as error:
                _logger.info("%s:%d is unavailable: %s", backend, index, error)
    return [*found, get_device("reference")]
