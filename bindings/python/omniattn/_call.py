"""A call whose structs are filled once, so that sending it again only changes addresses."""

import ctypes
import functools
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from . import _abi as abi
from ._descriptors import describe
from ._device import Device
from ._library import Handle, check, exception, library
from ._mask_view import MovableView
from ._staging import Span, staged
from ._tensor import ITEM_BYTES, Tensor


@dataclass(frozen=True)
class CallInfo:
    """What a call runs, and why."""

    device: str
    kernel: str
    settings: str
    passed_over: tuple[str, ...]  # "name: reason" for each faster kernel
    decode_base: str
    kv_splits: int
    dispatches: int
    workspace_bytes: int


class Slot(NamedTuple):
    """One tensor of a call."""

    name: str
    tensor: Tensor
    field: abi.oa_tensor | MovableView  # within the call's structs
    written: bool = False
    read: bool = True  # or written only in part


class Call:
    """Fixes all but the addresses and the seed. Threads may share one.

    New addresses come in the order of `names`. They must be as aligned as the first ones were,
    or the library refuses them.
    """

    def __init__(
        self,
        device: Device,
        plan: Handle,
        function: str,
        args: ctypes.Structure,
        slots: Sequence[Slot],
        forward: abi.oa_forward_args | None = None,
    ) -> None:
        self.device = device
        self.plan = plan
        self.names = tuple([slot.name for slot in slots])
        self.addresses = tuple([slot.tensor.address for slot in slots])  # those it was made with
        self.workspace_bytes: int = abi.OA_MIN_WORKSPACE_BYTES
        self._slots = slots
        self._fields = [slot.field for slot in slots]
        self._forward = forward
        self._seed = forward.seed if forward else 0
        self._workspace = args.workspace
        self._target = abi.oa_target(abi.OA_TARGET_CUDA_STREAM)
        self._error = abi.oa_error()
        self._lock = threading.Lock()
        # Without a prototype, ctypes passes these as they are, which saves a microsecond.
        self._function = _unchecked(function)
        self._on_stream = (plan.pointer, *map(ctypes.byref, (args, self._target, self._error)))
        self._on_own_queue = (*self._on_stream[:2], None, self._on_stream[3])
        self._info = describe(abi.oa_call_info)
        if forward is not None:
            check(f"{function}_query", plan, args, self._info)
            self.workspace_bytes = self._info.workspace_bytes

    @property
    def info(self) -> CallInfo:
        info = self._info
        return CallInfo(
            device=self.device.id,
            kernel=info.kernel.decode(),
            settings=info.kernel_settings.decode(),
            passed_over=tuple(info.passed_over.decode().splitlines()),
            decode_base=(info.decode_base or b"").decode(),
            kv_splits=info.kv_splits,
            dispatches=info.dispatches,
            workspace_bytes=info.workspace_bytes,
        )

    def launch(
        self,
        addresses: Sequence[int],
        stream: int | None,
        workspace: int,
        seed: int | None = None,
    ) -> None:
        """Queues the call on a CUDA stream, with `workspace_bytes` at `workspace`.

        With `stream` None and `workspace` 0 it runs on the device's own queue, and waits.
        """
        with self._lock:
            for field, address in zip(self._fields, addresses, strict=True):
                field.address = address
            if self._forward is not None:
                self._forward.seed = self._seed if seed is None else seed
            self._workspace.address = workspace
            self._workspace.bytes = self.workspace_bytes if workspace else 0
            self._target.handle = stream
            if self._function(*(self._on_own_queue if stream is None else self._on_stream)):
                raise exception(self._error)

    def run(
        self,
        addresses: Sequence[int] | None = None,
        seed: int | None = None,
    ) -> None:
        """Runs the call on host memory, which is copied to the device and back, and waits."""
        spans = []
        for slot, address in zip(self._slots, addresses or self.addresses, strict=True):
            size = slot.tensor.span()
            has_gaps = size != math.prod(slot.tensor.shape) * ITEM_BYTES[slot.tensor.dtype]
            spans.append(Span(address, size, slot.read or has_gaps, slot.written))
        with staged(self.device, spans) as on_device:
            self.launch(on_device, None, 0, seed)


@functools.cache
def _unchecked(name: str) -> "ctypes._NamedFuncPointer":
    return library[name]
