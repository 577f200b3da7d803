"""Finds the mask that a BlockMask stands for now, and builds it only if that has changed.

A BlockMask's lists and the tensors that its mask_mod captures may change between calls. On a GPU,
version counters show that without waiting for the device. Wherever they cannot be trusted, the
contents are compared.
"""

import operator
import threading
import weakref
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, UnsupportedError
from .._mask import Mask
from .._mask_view import DEFAULT_BLOCK, MaskView, pack
from . import _mask_build
from ._devices import current_stream
from ._mask_build import Sizes, distinct_sizes
from ._translate import Program

_KEPT = 8  # masks that are found by their contents, and variants of one BlockMask
_KEPT_BYTES = 1 << 28
_NO_LIMIT = 1 << 30  # PyTorch's block size for a mask that fits any lengths
_version = operator.attrgetter("_version")


Geometry = tuple[int, ...]  # a BlockMask's BLOCK_SIZE, and then its seq_lengths
# A BlockMask: its mask_mod, its two or four lists by row, and what the function captures.
Blocks = tuple[Program, Sequence[Tensor], Sequence[Tensor], Geometry]


class DeviceMask:
    def __init__(self, mask: Mask, device: torch.device) -> None:
        data, layout = pack(mask._handle, DEFAULT_BLOCK, columns=True)
        self.memory = torch.empty(len(data), dtype=torch.uint8, device=device)
        self.memory.copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8))
        self._view = MaskView(self.memory.data_ptr(), len(data), layout)
        self._index = self.memory.device.index if self.memory.is_cuda else None
        self._streams: set[int] = set()

    def use(self) -> MaskView:
        """Keeps the memory from reuse while the current stream, or a CUDA graph, may read it."""
        if self._index is not None:
            if (stream := current_stream(self._index)) not in self._streams:
                self.memory.record_stream(torch.cuda.current_stream(self._index))
                self._streams.add(stream)
            if stream and torch.cuda.is_current_stream_capturing():
                _in_cuda_graphs.add(self)
        return self._view


class _Stamped(NamedTuple):
    stamp: list[int]
    others: Sequence[Tensor]  # so that their ids are not reused
    mask: DeviceMask


class _Copied(NamedTuple):
    key: Hashable
    copies: list[Tensor]
    mask: DeviceMask


_by_version: dict[int, dict[Hashable, _Stamped]] = {}  # for as long as each kv_num_blocks lives
_by_contents: list[_Copied] = []  # the latest last
_in_cuda_graphs: set[DeviceMask] = set()
_lock = threading.Lock()


def host_copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    if any(tensor.is_cuda for tensor in tensors) and torch.cuda.is_current_stream_capturing():
        raise UnsupportedError(
            "a block mask is built on the host, so not while a CUDA graph is captured; "
            "make one call with it beforehand, outside torch.inference_mode"
        )
    return [tensor.detach().to("cpu", copy=True) for tensor in tensors]


def _counts_changes(tensor: Tensor) -> bool:
    """NumPy can write to a CPU tensor, and an inference tensor has no counter."""
    return tensor.is_cuda and not tensor.is_inference()


def _stamp(tensors: Sequence[Tensor]) -> list[int]:
    try:
        return [*map(id, tensors), *map(Tensor.data_ptr, tensors), *map(_version, tensors)]
    except RuntimeError:  # an inference tensor
        return []


def _key(blocks: Blocks, sizes: Sizes, device: torch.device) -> Hashable:
    program, _, _, geometry = blocks
    return program, geometry, distinct_sizes(program[0], sizes), device


def _remember_versions(key: Hashable, tensors: Sequence[Tensor], mask: DeviceMask) -> None:
    if not all(map(_counts_changes, tensors)):
        return
    owner = tensors[0]
    with _lock:
        if id(owner) not in _by_version:
            weakref.finalize(owner, _by_version.pop, id(owner), None)
        variants = _by_version.setdefault(id(owner), {})
        variants[key] = _Stamped(_stamp(tensors), [x for x in tensors if x is not owner], mask)
        if len(variants) > _KEPT:
            del variants[next(iter(variants))]


def _remember_contents(latest: _Copied) -> None:
    with _lock:
        kept = [each for each in _by_contents if each is not latest][1 - _KEPT :]
        while sum(copy.nbytes for each in kept for copy in each.copies) > _KEPT_BYTES:
            del kept[0]
        _by_contents[:] = [*kept, latest]


def _equal(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return len(first) == len(second) and all(
        a.dtype == b.dtype and torch.equal(a, b) for a, b in zip(first, second, strict=True)
    )


def remember(blocks: Blocks, sizes: Sizes, copies: list[Tensor], mask: Mask) -> None:
    """Takes the mask from which `blocks` was made, with host copies of its tensors."""
    _, lists, captured, _ = blocks
    device = lists[0].device
    entry = _Copied(_key(blocks, sizes, device), copies, DeviceMask(mask, device))
    _remember_contents(entry)
    _remember_versions(entry.key, (*lists, *captured), entry.mask)


def _check_shape(counts: Tensor, geometry: Geometry, sizes: Sizes) -> None:
    own = (*(1, 1, *counts.shape)[-3:-1], *geometry[2:])
    lengths_fit = own[2:] == sizes[2:] or geometry[0] == _NO_LIMIT
    if own[0] not in (1, sizes[0]) or own[1] not in (1, sizes[1]) or not lengths_fit:
        raise InvalidArgumentError(
            f"block_mask has the shape {own}, but must have {sizes}, "
            "or 1 for either of the first two"
        )


def _by_stamp(key: Hashable, tensors: Sequence[Tensor]) -> DeviceMask | None:
    variants = _by_version.get(id(tensors[0]))
    known = variants.get(key) if variants else None
    return known.mask if known and known.stamp == _stamp(tensors) else None


def _compare_or_build(blocks: Blocks, sizes: Sizes, device: torch.device) -> DeviceMask:
    program, lists, captured, geometry = blocks
    key, copies = _key(blocks, sizes, device), host_copies((*lists, *captured))
    same = (each for each in _by_contents[::-1] if each.key == key and _equal(each.copies, copies))
    entry = next(same, None)
    if entry is None:
        on_host = copies[: len(lists)], copies[len(lists) :]
        distinct = distinct_sizes(program[0], sizes)
        mask = _mask_build.from_lists(program, *on_host, distinct, (geometry[0], geometry[1]))
        entry = _Copied(key, copies, DeviceMask(mask, device))
    _remember_contents(entry)
    return entry.mask


def find(blocks: Blocks, query: Tensor, key: Tensor, *, eager: bool) -> DeviceMask:
    """Compiled code writes to its own buffers without counting, so only `eager` calls stamp."""
    program, lists, captured, geometry = blocks
    tensors, device = (*lists, *captured), query.device
    call = (program, geometry, query.shape, key.shape, device)
    if mask := _by_stamp(call, tensors):
        return mask
    sizes = (*query.shape[:3], key.shape[2])
    _check_shape(lists[0], geometry, sizes)
    shared = _key(blocks, sizes, device)  # with calls of other shapes, and create_block_mask
    mask = _by_stamp(shared, tensors) or _compare_or_build(blocks, sizes, device)
    if eager:
        _remember_versions(call, tensors, mask)
    return mask
