"""Loads the C library and calls it. ctypes releases the GIL for the length of each call."""

import ctypes
import functools
import os
import sys
import weakref
from collections.abc import Callable
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from . import _abi as abi
from ._errors import BY_STATUS, Error

_FILE_NAMES = {"win32": "omniattn.dll", "darwin": "libomniattn.dylib"}


def _load() -> ctypes.CDLL:
    bundled = Path(__file__).with_name(_FILE_NAMES.get(sys.platform, "libomniattn.so"))
    path = os.environ.get("OMNIATTN_LIBRARY") or str(bundled)
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(
            f"cannot load omniattn's C library: {error}. Install the package with pip, or set "
            "OMNIATTN_LIBRARY to the path of a built library."
        ) from error


library = _load()

_handle, _new, _size = c_void_p, POINTER(c_void_p), POINTER(c_size_t)
_tensor, _target, _view = POINTER(abi.oa_tensor), POINTER(abi.oa_target), POINTER(abi.oa_mask_view)
_mask_desc, _options = POINTER(abi.oa_mask_desc), POINTER(abi.oa_mask_options)
_call_info = POINTER(abi.oa_call_info)

# The parameters, before `error`, of the functions that return a status.
FALLIBLE: dict[str, tuple[Any, ...]] = {
    "oa_convert": (c_void_p, c_int, c_void_p, c_int, c_size_t),
    "oa_device_open": (POINTER(abi.oa_device_desc), _new),
    "oa_device_get_info": (_handle, POINTER(abi.oa_device_info)),
    "oa_cache_export": (_handle, c_int, c_void_p, c_size_t, _size),
    "oa_cache_import": (_handle, c_void_p, c_size_t, POINTER(abi.oa_cache_info)),
    "oa_buffer_create": (_handle, c_uint64, _new),
    "oa_buffer_upload": (_handle, c_uint64, c_void_p, c_size_t),
    "oa_buffer_download": (_handle, c_uint64, c_void_p, c_size_t),
    "oa_plan_create": (_handle, POINTER(abi.oa_plan_desc), _new),
    "oa_mask_from_dense": (_mask_desc, _tensor, _new),
    "oa_mask_from_callback": (_mask_desc, abi.oa_mask_fn, c_void_p, _new),
    "oa_mask_from_ranges": (_mask_desc, _tensor, _new),
    "oa_mask_from_expr": (_mask_desc, c_char_p, POINTER(abi.oa_expr_input), c_size_t, _new),
    "oa_mask_from_documents": (_mask_desc, _tensor, c_bool, _new),
    "oa_mask_from_prefix_lm": (_mask_desc, _tensor, _new),
    "oa_mask_from_neighborhood": (_mask_desc, POINTER(abi.oa_mask_neighborhood), _new),
    "oa_mask_from_block_lists": (_mask_desc, POINTER(abi.oa_mask_block_lists), _new),
    "oa_mask_and": (_handle, _handle, _options, _new),
    "oa_mask_or": (_handle, _handle, _options, _new),
    "oa_mask_not": (_handle, _options, _new),
    "oa_mask_crop": (_handle, c_int64, c_int64, c_int64, c_int64, _options, _new),
    "oa_mask_reblock": (_handle, _options, _new),
    "oa_mask_save": (_handle, c_void_p, c_size_t, _size),
    "oa_mask_load": (c_void_p, c_size_t, _options, _new),
    "oa_mask_get_info": (_handle, POINTER(abi.oa_mask_info)),
    "oa_mask_get_lists": (_handle, _view),
    "oa_mask_pack": (_handle, _handle, c_void_p, c_size_t, _size),
    "oa_mask_view_packed": (c_void_p, c_size_t, c_uint64, _view),
    "oa_mask_converter_create": (_handle, POINTER(abi.oa_mask_converter_desc), _new),
    "oa_mask_convert_query": (_handle, POINTER(abi.oa_mask_convert_args), POINTER(c_uint64)),
    "oa_mask_convert": (_handle, POINTER(abi.oa_mask_convert_args), _target, _view),
    "oa_forward_query": (_handle, POINTER(abi.oa_forward_args), _call_info),
    "oa_forward": (_handle, POINTER(abi.oa_forward_args), _target),
    "oa_backward_query": (_handle, POINTER(abi.oa_backward_args), _call_info),
    "oa_backward": (_handle, POINTER(abi.oa_backward_args), _target),
    "oa_kv_append": (_handle, POINTER(abi.oa_kv_append_args), _target),
    "oa_merge": (_handle, POINTER(abi.oa_merge_args), _target),
}

# The result and the parameters of the others.
INFALLIBLE: dict[str, tuple[Any, ...]] = {
    "oa_version": (c_char_p,),
    "oa_device_close": (None, _handle),
    "oa_buffer_destroy": (None, _handle),
    "oa_buffer_range": (abi.oa_range, _handle),
    "oa_plan_destroy": (None, _handle),
    "oa_mask_destroy": (None, _handle),
    "oa_mask_is_visible": (c_bool, _handle, c_int64, c_int64, c_int64, c_int64),
    "oa_mask_converter_destroy": (None, _handle),
}


@functools.cache
def function(name: str) -> Callable[..., Any]:
    """The library's function, with its prototype."""
    found = library[name]
    if name in FALLIBLE:
        found.restype, found.argtypes = c_int, (*FALLIBLE[name], POINTER(abi.oa_error))
    else:
        found.restype, found.argtypes = INFALLIBLE[name][0], INFALLIBLE[name][1:]
    return found


def exception(error: abi.oa_error) -> Error:
    return BY_STATUS.get(error.status, Error)(error.message.decode(errors="replace"))


def check(name: str, *arguments: object) -> None:
    """Calls a function that returns a status, and raises its error."""
    error = abi.oa_error()
    if function(name)(*arguments, error):
        raise exception(error)


def _destroy(name: str, pointer: c_void_p, _parent: object) -> None:
    function(name)(pointer)


class Handle:
    """Owns an object of the library, which a function then writes to `pointer`.

    The finaliser holds `parent`, so that even within a cycle a device is closed last.
    """

    def __init__(self, destroy: str, parent: "Handle | None" = None) -> None:
        self.pointer = self._as_parameter_ = c_void_p()
        self.destroy = weakref.finalize(self, _destroy, destroy, self.pointer, parent)
        # At exit other threads may still be using it, and a forked child does not own it.
        self.destroy.atexit = False


def create(name: str, *arguments: object, destroy: str, parent: Handle | None = None) -> Handle:
    """Calls a function whose last parameter before `error` gets a new object."""
    handle = Handle(destroy, parent)
    check(name, *arguments, byref(handle.pointer))
    return handle


def written_bytes(name: str, *arguments: object) -> bytes:
    """What a function writes whose last parameters are `to`, `capacity` and `bytes`."""
    size = c_size_t()
    check(name, *arguments, None, 0, size)
    while True:
        memory = ctypes.create_string_buffer(size.value)
        try:
            check(name, *arguments, memory, len(memory), size)
        except Error:
            if size.value <= len(memory):  # otherwise another thread has added to it
                raise
        else:
            return memory.raw[: size.value]
