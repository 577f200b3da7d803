"""Block masks on the host."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import math
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _abi as abi
from ._array import FLOAT_DTYPES, integers, on_host, repeated, with_rank
from ._descriptors import describe, expression_inputs, flag, integer, tensor, text
from ._errors import InvalidArgumentError
from ._expression import inputs_in_use, names_in
from ._library import Handle, check, create, function, written_bytes
from ._mask_view import RANGES
from ._tensor import Tensor

Block = int | tuple[int, int] | None
Visible = Callable[[int, int, int, int], object]

_ENTRY_WORDS = {"rows": 4, "full_runs": 2, "partial_blocks": 2}


def block_fields(block: Block) -> dict[str, int]:
    if block is None:
        return {}
    sides = tuple(block) if isinstance(block, Sequence) else (block, block)
    if len(sides) != 2 or min(integer("block", side) for side in sides) < 1:
        raise InvalidArgumentError(f"block is {block}, but must be one or two sizes from 1")
    return {"block_q": sides[0], "block_kv": sides[1]}


def _budget(max_bytes: int | None) -> int | None:
    if max_bytes == 0:  # which the library would take for the default
        raise InvalidArgumentError("max_bytes is 0, but must be 1 or more")
    return max_bytes


def _options(block: Block = None, max_bytes: int | None = None) -> abi.oa_mask_options:
    return describe(abi.oa_mask_options, max_bytes=_budget(max_bytes), **block_fields(block))


class _Build:
    """One builder's descriptor, and the arrays that must last until it has run."""

    def __init__(self, block: Block, max_bytes: int | None, **offsets: Any) -> None:
        self._kept: list[object] = []
        self._fields: dict[str, object] = {"max_bytes": _budget(max_bytes), **block_fields(block)}
        self._batch = 1
        for name, value in offsets.items():
            if value is not None:
                values = integers(name, value)
                if values.size == 1:
                    self._fields[name] = values.item()
                else:
                    self._fields[f"{name}s"] = self.integers(name, values)
                    self._batch = len(values)

    def array(self, name: str, value: Any) -> Tensor:
        array = on_host(name, value)
        self._kept.append(array)
        return array.tensor

    def integers(self, name: str, value: Any) -> Tensor:
        return self.array(name, integers(name, value))

    def batch(self, own: int | None) -> int:
        """Offsets for each sequence give a batch axis to what has none."""
        return self._batch if own in (None, 1) else own

    def run(self, builder: str, shape: Sequence[int | None], *arguments: object) -> Mask:
        batch, heads, q_len, kv_len = shape
        if batch == 0 or heads == 0:
            raise InvalidArgumentError(
                f"a mask's batch and heads are {batch} and {heads}, not 1 or more"
            )
        desc = describe(
            abi.oa_mask_desc,
            batch=self.batch(batch),
            heads=heads,
            q_len=integer("q_len", q_len),
            kv_len=integer("kv_len", kv_len),
            **self._fields,
        )
        return _made(f"oa_mask_from_{builder}", desc, *arguments)


def _made(name: str, *arguments: object) -> Mask:
    return Mask._adopt(create(name, *arguments, destroy="oa_mask_destroy"))


@contextlib.contextmanager
def _callback(visible: Visible) -> Iterator[Any]:
    """ctypes would print the callback's exception and go on, so it is raised afterwards."""
    raised: list[BaseException] = []

    def ask(_user: object, batch: int, head: int, q: int, kv: int) -> bool:
        try:
            return not raised and bool(visible(batch, head, q, kv))
        except BaseException as error:
            raised.append(error)
            return False

    yield abi.oa_mask_fn(ask)
    if raised:
        raise raised.pop()


def flags(name: str, value: Any) -> NDArray[np.bool_]:
    array = on_host(name, value)
    if array.tensor.dtype in FLOAT_DTYPES:
        # In an additive mask 0 means visible, so any guess could invert it.
        raise InvalidArgumentError(
            f"{name} holds floats, but must be true where a key is visible; "
            "give an additive mask as the bias"
        )
    bits = array.bits()
    if array.tensor.dtype != "bool" and ((bits != 0) & (bits != 1)).any():
        raise InvalidArgumentError(f"{name} holds integers other than 0 and 1")
    return bits.astype(np.bool_, copy=False)


def _per_axis(name: str, value: Any, rank: int, kind: Any) -> Any:
    values = list(value) if np.ndim(value) else [value] * rank
    if len(values) != rank:
        raise InvalidArgumentError(
            f"{name} has {len(values)} entries, but the grid has {rank} axes"
        )
    if kind is ctypes.c_bool:
        return (kind * 3)(*(flag(name, entry) for entry in values))
    if min(integer(name, entry, kind) for entry in values) < 1:
        raise InvalidArgumentError(f"{name} is {value}, but each entry must be 1 or more")
    return (kind * 3)(*values)


class Mask:
    """An immutable block mask, which belongs to no device. The from_... methods make one.

    `block` is one size for both sides, or the rows and the keys. `max_bytes` is the memory budget.
    An offset is a number, or one for each sequence.
    """

    shape: tuple[int, int, int, int]  # batch, heads, q_len and kv_len
    block: tuple[int, int]
    # Totals over its own batch and heads.
    full_blocks: int
    partial_blocks: int
    tiles: int
    visible: int
    nbytes: int  # on a device, at this block size

    _handle: Handle
    _copies: dict[Hashable, Any]  # packed, for each place and layout that calls have needed

    def __init__(self) -> None:
        raise TypeError("make a Mask with one of its from_... methods, or with Mask.load")

    @classmethod
    def _adopt(cls, handle: Handle) -> Mask:
        info = describe(abi.oa_mask_info)
        check("oa_mask_get_info", handle, info)
        mask = cls.__new__(cls)
        mask._handle, mask._copies = handle, {}
        mask.shape = (info.batch, info.heads, info.q_len, info.kv_len)
        mask.block = (info.block_q, info.block_kv)
        mask.full_blocks, mask.partial_blocks = info.full_blocks, info.partial_blocks
        mask.tiles, mask.visible, mask.nbytes = info.tiles, info.visible, info.bytes
        return mask

    @staticmethod
    def from_expr(
        expr: str,
        q_len: int,
        kv_len: int,
        *,
        batch: int = 1,
        heads: int = 1,
        q_offset: Any = None,
        kv_offset: Any = None,
        tensors: Mapping[str, Any] | None = None,
        scalars: Mapping[str, bool | int | float] | None = None,
        block: Block = None,
        max_bytes: int | None = None,
    ) -> Mask:
        """From an expression that is true where a key is visible."""
        build = _Build(block, max_bytes, q_offset=q_offset, kv_offset=kv_offset)
        inputs = inputs_in_use(names_in("expr", expr), tensors, scalars, build.array)
        shape = (batch, heads, q_len, kv_len)
        return build.run("expr", shape, text("expr", expr), expression_inputs(inputs), len(inputs))

    @staticmethod
    def from_dense(visible: Any, *, block: Block = None, max_bytes: int | None = None) -> Mask:
        """From booleans [batch, heads, q_len, kv_len]. Missing leading axes count as 1."""
        build = _Build(block, max_bytes)
        source = with_rank("visible", build.array("visible", flags("visible", visible)), 4)
        return build.run("dense", source.shape, tensor("visible", source))

    @staticmethod
    def from_callback(
        visible: Visible,
        q_len: int,
        kv_len: int,
        *,
        batch: int = 1,
        heads: int = 1,
        block: Block = None,
        max_bytes: int | None = None,
    ) -> Mask:
        """From `visible(b, h, q, kv)`, which is called once for each element."""
        with _callback(visible) as ask:
            return _Build(block, max_bytes).run(
                "callback", (batch, heads, q_len, kv_len), ask, None
            )

    @staticmethod
    def from_ranges(
        ranges: Any, kv_len: int, *, block: Block = None, max_bytes: int | None = None
    ) -> Mask:
        """From [batch, heads, q_len, 2 * n]: each row sees the union of n ranges [begin, end)."""
        build = _Build(block, max_bytes)
        source = with_rank("ranges", build.integers("ranges", ranges), 4, least=2)
        return build.run("ranges", (*source.shape[:3], kv_len), tensor("ranges", source))

    @staticmethod
    def from_documents(
        lengths: Any,
        q_len: int,
        kv_len: int,
        *,
        causal: bool = False,
        q_offset: Any = None,
        kv_offset: Any = None,
        block: Block = None,
        max_bytes: int | None = None,
    ) -> Mask:
        """A token sees its own document. `lengths` is [batch, n], or [n] for all sequences."""
        build = _Build(block, max_bytes, q_offset=q_offset, kv_offset=kv_offset)
        source = with_rank("lengths", build.integers("lengths", lengths), 2, least=1)
        source = repeated(source, (build.batch(1), 1))
        shape = (source.shape[0], 1, q_len, kv_len)
        return build.run("documents", shape, tensor("lengths", source), flag("causal", causal))

    @staticmethod
    def from_prefix_lm(
        prefix_lens: Any,
        q_len: int,
        kv_len: int,
        *,
        q_offset: Any = None,
        kv_offset: Any = None,
        block: Block = None,
        max_bytes: int | None = None,
    ) -> Mask:
        """Causal, but all see the prefix. `prefix_lens` is a number, or one for each sequence."""
        build = _Build(block, max_bytes, q_offset=q_offset, kv_offset=kv_offset)
        source = with_rank("prefix_lens", build.integers("prefix_lens", prefix_lens), 1)
        source = repeated(source, (build.batch(1),))
        shape = (source.shape[0], 1, q_len, kv_len)
        return build.run("prefix_lm", shape, tensor("prefix_lens", source))

    @staticmethod
    def from_neighborhood(
        shape: Sequence[int],
        window: int | Sequence[int],
        *,
        dilation: int | Sequence[int] = 1,
        stride: int | Sequence[int] = 1,
        causal: bool | Sequence[bool] = False,
        q_len: int | None = None,
        kv_len: int | None = None,
        q_offset: Any = None,
        kv_offset: Any = None,
        block: Block = None,
        max_bytes: int | None = None,
    ) -> Mask:
        """Neighbourhood attention on a row-major grid. The lengths are the grid's by default."""
        rank = len(shape)
        if not 1 <= rank <= 3:
            raise InvalidArgumentError(f"shape has {rank} axes, but a grid has 1 to 3")
        sizes = {"shape": shape, "window": window, "dilation": dilation, "stride": stride}
        grid = describe(
            abi.oa_mask_neighborhood,
            rank=rank,
            causal=_per_axis("causal", causal, rank, ctypes.c_bool),
            **{name: _per_axis(name, value, rank, ctypes.c_int32) for name, value in sizes.items()},
        )
        lengths = (math.prod(shape) if length is None else length for length in (q_len, kv_len))
        build = _Build(block, max_bytes, q_offset=q_offset, kv_offset=kv_offset)
        return build.run("neighborhood", (1, 1, *lengths), grid)

    @staticmethod
    def from_block_lists(
        kv_num_blocks: Any,
        kv_indices: Any,
        full_kv_num_blocks: Any = None,
        full_kv_indices: Any = None,
        *,
        q_len: int,
        kv_len: int,
        visible: Visible | None = None,
        block: Block = None,
        max_bytes: int | None = None,
    ) -> Mask:
        """From the arrays of PyTorch's BlockMask. `visible` decides within `kv_indices`."""
        build = _Build(block, max_bytes)
        arrays = {
            "kv_num_blocks": kv_num_blocks,
            "kv_indices": kv_indices,
            "full_kv_num_blocks": full_kv_num_blocks,
            "full_kv_indices": full_kv_indices,
        }
        lists = {
            name: with_rank(name, build.integers(name, value), 3 + name.endswith("indices"))
            for name, value in arrays.items()
            if value is not None or not name.startswith("full")
        }
        shape = (*lists["kv_num_blocks"].shape[:2], q_len, kv_len)
        with _callback(visible) if visible else contextlib.nullcontext() as ask:
            described = describe(abi.oa_mask_block_lists, visible=ask, **lists)
            return build.run("block_lists", shape, described)

    @staticmethod
    def from_bytes(data: bytes, *, block: Block = None, max_bytes: int | None = None) -> Mask:
        """From what `to_bytes` gave, which need not be trusted."""
        data = bytes(memoryview(data))
        return _made("oa_mask_load", data, len(data), _options(block, max_bytes))

    @staticmethod
    def load(
        path: str | os.PathLike[str], *, block: Block = None, max_bytes: int | None = None
    ) -> Mask:
        return Mask.from_bytes(Path(path).read_bytes(), block=block, max_bytes=max_bytes)

    def to_bytes(self) -> bytes:
        """The saved format, which the C library and the command read too."""
        return written_bytes("oa_mask_save", self._handle)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.to_bytes(), max(self.nbytes, abi.OA_MASK_DEFAULT_MAX_BYTES))

    def __repr__(self) -> str:
        return (
            f"<omniattn.Mask {self.shape}: {self.full_blocks} full and {self.partial_blocks} "
            f"partial blocks of {self.block[0]}x{self.block[1]}>"
        )

    def __and__(self, other: Mask) -> Mask:
        if not isinstance(other, Mask):
            return NotImplemented
        return _made("oa_mask_and", self._handle, other._handle, None)

    def __or__(self, other: Mask) -> Mask:
        if not isinstance(other, Mask):
            return NotImplemented
        return _made("oa_mask_or", self._handle, other._handle, None)

    def __invert__(self) -> Mask:
        return _made("oa_mask_not", self._handle, None)

    def crop(self, first_q: int, q_len: int, first_kv: int, kv_len: int) -> Mask:
        """The `q_len` rows from `first_q`, and the `kv_len` keys from `first_kv`."""
        bounds = {"first_q": first_q, "q_len": q_len, "first_kv": first_kv, "kv_len": kv_len}
        return _made("oa_mask_crop", self._handle, *map(integer, bounds, bounds.values()), None)

    def reblock(self, block: Block, *, max_bytes: int | None = None) -> Mask:
        """The same elements, in blocks of another size."""
        return _made("oa_mask_reblock", self._handle, _options(block, max_bytes))

    def is_visible(self, b: int, h: int, q: int, kv: int) -> bool:
        """False outside the mask."""
        indices = map(integer, ("b", "h", "q", "kv"), (b, h, q, kv))
        return bool(function("oa_mask_is_visible")(self._handle, *indices))

    def _lists(self) -> dict[str, NDArray[np.uint32]]:
        """Copies of its lists by row, with the shapes that docs/masks.md gives."""
        view = describe(abi.oa_mask_view)
        check("oa_mask_get_lists", self._handle, view)
        lists = {}
        for name in RANGES[:4]:
            field = getattr(view, name)
            words = np.frombuffer(ctypes.string_at(field.address, field.bytes), np.uint32).copy()
            tile = (self.block[0], -(-self.block[1] // 32))
            lists[name] = words.reshape(-1, *(tile if name == "tiles" else (_ENTRY_WORDS[name],)))
        lists["rows"] = lists["rows"].reshape(
            *self.shape[:2], -(-self.shape[2] // self.block[0]), 4
        )
        return lists

    def to_dense(self) -> NDArray[np.bool_]:
        """Every element, as [batch, heads, q_len, kv_len]."""
        lists, (block_q, block_kv) = self._lists(), self.block
        words = lists["tiles"].astype("<u4").view(np.uint8)
        tiles = np.unpackbits(words, axis=-1, count=block_kv, bitorder="little")
        dense = np.zeros(self.shape, np.bool_)
        for b, h, row in itertools.product(*map(range, lists["rows"].shape[:3])):
            band = dense[b, h, row * block_q : (row + 1) * block_q]
            run, runs, partial, partials = lists["rows"][b, h, row].tolist()
            for column, count in lists["full_runs"][run : run + runs].tolist():
                band[:, column * block_kv : (column + count) * block_kv] = True
            for column, tile in lists["partial_blocks"][partial : partial + partials].tolist():
                part = band[:, column * block_kv : (column + 1) * block_kv]
                part[...] = tiles[tile, : part.shape[0], : part.shape[1]]
        return dense


def _unpickle(data: bytes, max_bytes: int) -> Mask:
    return Mask.from_bytes(data, max_bytes=max_bytes)
