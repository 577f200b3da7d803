"""A workload as PyTorch's tensors and as FlexAttention's functions."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.attention.flex_attention import BlockMask, create_block_mask

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
SAVED_MASK_START = b"\x89OAMASK\n\x01\0\0\0"  # with version 1
BLOCK = 128
STRIP_ELEMENTS = 1 << 26

Workload = dict[str, Any]
Function = Callable[..., Any]


def read_saved_mask(data: bytes) -> tuple[Any, Any]:
    """Gives each block's tile and the tiles, of which the first is empty and the second full."""
    batch, heads, q_len, kv_len, block_q, block_kv, *counts = struct.unpack_from("<9I", data, 12)
    shape = (batch, heads, -(-q_len // block_q), -(-kv_len // block_kv))
    rows = batch * heads * shape[2]
    words = np.frombuffer(data[48:-4], "<u4")
    *pairs, bits = np.split(words, np.cumsum([2 * rows, 2 * counts[0], 2 * counts[1]]))
    per_row, runs, partials = (each.reshape(-1, 2).astype(np.int64) for each in pairs)
    blocks = np.zeros((rows, shape[3]), np.int32)
    for row, (first, count) in zip(np.repeat(np.arange(rows), per_row[:, 0]), runs, strict=True):
        blocks[row, first : first + count] = 1
    blocks[np.repeat(np.arange(rows), per_row[:, 1]), partials[:, 0]] = partials[:, 1] + 2
    flags = np.unpackbits(bits.view(np.uint8), bitorder="little").astype(bool)
    tiles = flags.reshape(counts[2], block_q, 32 * -(-block_kv // 32))[:, :, :block_kv]
    plain = np.broadcast_to(np.array([False, True])[:, None, None], (2, block_q, block_kv))
    return blocks.reshape(shape), np.concatenate([plain, tiles])


def user_mask(path: str, workload: Workload, device: str) -> tuple[Function, int, int]:
    """A look-up in the file, and the mask's batch and heads. omniattn has checked the file."""
    data = Path(path).read_bytes()
    if data.startswith(SAVED_MASK_START):
        table, tiles = (torch.tensor(array, device=device) for array in read_saved_mask(data))
    else:
        table, tiles = torch.tensor(np.load(path) != 0, device=device), None
        table = table.reshape((1,) * (4 - table.dim()) + table.shape)
    batch, heads = table.shape[:2]
    group = workload["q_heads"] // heads
    if tiles is None:
        return lambda b, h, q, kv: table[b % batch, h // group, q, kv], batch, heads
    rows, keys = tiles.shape[1:]

    def look_up(b: Any, h: Any, q: Any, kv: Any) -> Any:
        return tiles[table[b % batch, h // group, q // rows, kv // keys], q % rows, kv % keys]

    return look_up, batch, heads


def own_mask(workload: Workload, device: str) -> Function | None:
    shift = workload["kv_len"] - workload["q_len"]
    window, stripe = workload["window"], workload["stripe"]
    if workload["mask"] == "causal":
        return lambda _b, _h, q, kv: q + shift >= kv
    if workload["mask"] == "window":
        return lambda _b, _h, q, kv: (q + shift >= kv) & (q + shift - kv < window)
    if workload["mask"] == "sparse":
        return lambda _b, _h, q, kv: (
            (q + shift >= kv) & ((q + shift - kv < window) | (kv % window < stripe))
        )
    if workload["mask"] == "documents":
        of_key = torch.repeat_interleave(torch.tensor(workload["documents"])).to(device)
        if shift == 0:
            return lambda _b, _h, q, kv: (q >= kv) & (of_key[q] == of_key[kv])
        of_row = of_key[(torch.arange(workload["q_len"], device=device) + shift).clamp(min=0)]
        return lambda _b, _h, q, kv: (q + shift >= kv) & (of_row[q] == of_key[kv])
    return None


def score_function(workload: Workload, device: str) -> Function | None:
    if workload["alibi"]:
        shift, heads = workload["kv_len"] - workload["q_len"], workload["q_heads"]
        slopes = torch.exp2(-8 * torch.arange(1, heads + 1) / heads).to(device)
        return lambda s, _b, h, q, kv: s - slopes[h] * torch.abs(q + shift - kv)
    cap = workload["softcap"]
    return (lambda s, _b, _h, _q, _kv: cap * torch.tanh(s / cap)) if cap else None


def additive(seen: Any, dtype: Any) -> Any:
    zeros = torch.zeros(seen.shape, dtype=dtype, device=seen.device)
    return zeros.masked_fill_(~seen, -torch.inf)


@dataclass
class Problem:
    workload: Workload
    device: str
    visible: Function | None
    score: Function | None
    mask_batch: int = 1
    mask_heads: int = 1  # or the query heads

    def rows(self, heads: str, tokens: str, dtype: str) -> Any:
        """Standard normal values of the compute type, in the workload's layout."""
        own = self.workload
        axes = (tokens, heads) if own["token_major"] else (heads, tokens)
        shape = [own[axis] for axis in ("batch", *axes, "dim")]
        values = torch.randn(shape, device=self.device, dtype=DTYPES[own["dtype"]])
        values = values.to(DTYPES[own[dtype]])
        return values.transpose(1, 2) if own["token_major"] else values

    def make_inputs(self) -> list[Any]:
        keys = [self.rows("kv_heads", "kv_len", dtype) for dtype in ("k_dtype", "v_dtype")]
        return [self.rows("q_heads", "q_len", "q_dtype"), *keys]

    def seen(self, sequence: int, head: int, rows: Any) -> Any:
        """Booleans [rows, keys]."""
        keys = torch.arange(self.workload["kv_len"], device=self.device)
        b, h = (torch.tensor(index, device=self.device) for index in (sequence, head))
        everything = torch.ones(len(rows), len(keys), dtype=torch.bool, device=self.device)
        return everything & self.visible(b, h, rows[:, None], keys) if self.visible else everything

    def seen_in_every_slice(self, rows: slice) -> Any:
        """Booleans [mask_batch, mask_heads, rows, keys]."""
        own = torch.arange(self.workload["q_len"], device=self.device)[rows]
        slices = [
            self.seen(b, h, own) for b in range(self.mask_batch) for h in range(self.mask_heads)
        ]
        return torch.stack(slices).unflatten(0, (self.mask_batch, self.mask_heads))

    def dense_mask(self) -> Any:
        return additive(self.seen_in_every_slice(slice(None)), torch.float16)

    def block_mask(self) -> Any:
        """create_block_mask holds every element at once, so it gets strips of rows."""
        visible = self.visible
        if visible is None:
            return None
        q_len, kv_len = self.workload["q_len"], self.workload["kv_len"]
        batch, heads = self.mask_batch, self.mask_heads
        step = BLOCK * max(1, STRIP_ELEMENTS // (BLOCK * kv_len * batch * heads))

        def strip(first: int) -> Any:
            def shifted(b: Any, h: Any, q: Any, kv: Any) -> Any:
                return visible(b, h, q + first, kv)

            rows = min(step, q_len - first)
            return create_block_mask(shifted, batch, heads, rows, kv_len, self.device, BLOCK)

        strips = [strip(first) for first in range(0, q_len, step)]
        names = ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices")
        lists = [torch.cat([getattr(each, name) for each in strips], dim=2) for name in names]
        return BlockMask.from_kv_blocks(*lists, BLOCK, visible, (q_len, kv_len))


def make_problem(workload: Workload, mask_file: str | None, device: str) -> Problem:
    own = own_mask(workload, device)
    problem = Problem(workload, device, own, score_function(workload, device))
    if mask_file:
        given, problem.mask_batch, heads = user_mask(mask_file, workload, device)
        problem.mask_heads = workload["q_heads"] if heads > 1 else 1
        problem.visible = (
            (lambda b, h, q, kv: own(b, h, q, kv) & given(b, h, q, kv)) if own else given
        )
    return problem
