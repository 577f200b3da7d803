"""Masks as one run of bytes, which can be copied and kept like any tensor."""

import ctypes
from typing import NamedTuple

from . import _abi as abi
from ._descriptors import describe
from ._device import Device, get_device
from ._library import Handle, check, written_bytes
from ._staging import Span, staged
from ._tensor import FULL_ALIGNMENT, Tensor

DEFAULT_BLOCK = (128, 128)  # every kernel takes it
SIZES = ("batch", "heads", "q_len", "kv_len", "block_q", "block_kv")
RANGES = (
    *("rows", "full_runs", "partial_blocks", "tiles"),
    *("columns", "column_runs", "column_partials"),
)

# An oa_mask_view without an address: its SIZES, and then an offset and bytes for each of RANGES.
Layout = tuple[int, ...]


class MaskView(NamedTuple):
    address: int  # a multiple of 16
    size: int
    layout: Layout

    @property
    def block(self) -> tuple[int, int]:
        return self.layout[4], self.layout[5]


class MovableView:
    """An oa_mask_view whose ranges follow `address`."""

    def __init__(self, layout: Layout) -> None:
        self.view = describe(abi.oa_mask_view, **dict(zip(SIZES, layout, strict=False)))
        self._address: int | None = None
        self._ranges = []
        extents = layout[len(SIZES) :]
        for name, offset, size in zip(RANGES, extents[::2], extents[1::2], strict=True):
            if size:
                getattr(self.view, name).bytes = size
                self._ranges.append((getattr(self.view, name), offset))

    def _move(self, address: int) -> None:
        if address != self._address:
            self._address = address
            for field, offset in self._ranges:
                field.address = address + offset

    address = property(fset=_move)


def _layout(view: abi.oa_mask_view, base: int) -> Layout:
    layout = [getattr(view, name) for name in SIZES]
    for name in RANGES:
        field = getattr(view, name)
        layout += (field.address - base, field.bytes) if field.bytes else (0, 0)
    return tuple(layout)


def pack(mask: Handle, block: tuple[int, int], columns: bool) -> tuple[bytes, Layout]:
    """The mask in blocks of this size, with the lists by column that backward needs if asked."""
    # The bytes are the same for every backend, and the reference's plans compile nothing.
    plan = get_device("reference")._plan(
        dtype="f32",
        q_heads=1,
        qk_dim=1,
        mask=True,
        mask_block_q=block[0],
        mask_block_kv=block[1],
        passes=abi.OA_PASS_BACKWARD if columns else None,
    )
    data = written_bytes("oa_mask_pack", mask, plan)
    view = describe(abi.oa_mask_view)
    check("oa_mask_view_packed", data, len(data), FULL_ALIGNMENT, view)
    return data, _layout(view, FULL_ALIGNMENT)


class MaskConversion:
    """Makes masks on the device from dense ones, or key ranges, that are laid out like `source`.

    The result takes `size` bytes at `memory`. Its layout depends on no address and no value.
    """

    def __init__(
        self,
        device: Device,
        source: Tensor,
        q_len: int,
        kv_len: int,
        *,
        ranges: bool = False,
        columns: bool = False,
        block: tuple[int, int] = DEFAULT_BLOCK,
        max_partial_blocks: int | None = None,
    ) -> None:
        self._device = device
        self._converter = device._converter(
            dtype=None if ranges else source.dtype,
            ranges=ranges,
            columns=columns,
            block_q=block[0],
            block_kv=block[1],
        )
        self._args = describe(
            abi.oa_mask_convert_args,
            q_len=q_len,
            kv_len=kv_len,
            source=source,
            max_partial_blocks=max_partial_blocks,
        )
        size = ctypes.c_uint64()
        check("oa_mask_convert_query", self._converter, self._args, size)
        self.size = size.value
        self._layout: Layout | None = None

    def launch(self, source: int, memory: int, stream: int | None) -> MaskView:
        """Queues the work on a CUDA stream, or with None runs it on the device's own queue."""
        args = abi.oa_mask_convert_args.from_buffer_copy(self._args)
        args.source.address = source
        args.memory = (memory, self.size)
        target = None if stream is None else abi.oa_target(abi.OA_TARGET_CUDA_STREAM, stream)
        view = abi.oa_mask_view(ctypes.sizeof(abi.oa_mask_view))
        check("oa_mask_convert", self._converter, args, target, view)
        self._layout = self._layout or _layout(view, memory)
        return MaskView(memory, self.size, self._layout)

    def run(self, source: int, memory: int) -> MaskView:
        """Like `launch`, for host memory."""
        spans = (
            Span(source, self._args.source.bytes, True, False),
            Span(memory, self.size, False, True),
        )
        with staged(self._device, spans) as (on_source, on_memory):
            return self.launch(on_source, on_memory, None)._replace(address=memory)
