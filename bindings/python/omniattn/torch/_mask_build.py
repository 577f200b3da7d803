"""Between PyTorch's lists of blocks and the library's masks, on the host.

Both ways go through *states*: [batch, heads, block rows, block columns] of ABSENT, PARTIAL or FULL.
"""

import functools
import re
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._errors import InvalidArgumentError
from .._mask import Mask
from ._translate import Captured, Expression, Program, translate_mask

ABSENT, PARTIAL, FULL = 0, 1, 2

States = NDArray[np.uint8]
Sizes = tuple[int, ...]  # the batch, heads, rows and keys


@functools.lru_cache(1024)
def distinct_sizes(lines: str, sizes: Sizes) -> Sizes:
    """With 1 for the batch or the heads, unless the program reads that index."""
    reads = re.sub(r"new_\w+\(v[12],", "(", lines)  # as in and_masks, for the device alone
    batch, heads = (sizes[axis] if re.search(rf"\bv{axis + 1}\b", reads) else 1 for axis in (0, 1))
    return batch, heads, *sizes[2:]


def _translate(program: Program, tensors: Sequence[Tensor], sizes: Sequence[int]) -> Expression:
    captured = []
    for tensor in tensors:
        bounds = None
        if tensor.numel() and not (tensor.is_floating_point() or tensor.is_complex()):
            bounds = (int(tensor.numpy().min()), int(tensor.numpy().max()))
        captured.append(Captured(tensor.dtype, tuple(tensor.shape), bounds))
    return translate_mask(program, captured, sizes)


def from_function(
    program: Program, tensors: Sequence[Tensor], sizes: Sequence[int], block: tuple[int, int]
) -> Mask:
    expression = _translate(program, tensors, sizes)
    return Mask.from_expr(
        expression.definitions + expression.result,
        *sizes[2:],
        batch=sizes[0],
        heads=sizes[1],
        tensors={f"t{at}": tensors[at] for at in expression.tensors},
        block=block,
    )


def states_of(mask: Mask) -> States:
    lists = mask._lists()
    rows = lists["rows"].reshape(-1, 4).astype(np.int64)
    columns = -(-mask.shape[3] // mask.block[1])
    # A host mask's lists are row after row, and its runs do not touch.
    edges = np.zeros((len(rows), columns + 1), np.int8)
    owners, (first, count) = np.repeat(np.arange(len(rows)), rows[:, 1]), lists["full_runs"].T
    edges[owners, first], edges[owners, first + count] = FULL, -FULL
    states = edges.cumsum(axis=1, dtype=np.int8)[:, :columns].astype(np.uint8)
    states[np.repeat(np.arange(len(rows)), rows[:, 3]), lists["partial_blocks"][:, 0]] = PARTIAL
    return states.reshape(*lists["rows"].shape[:3], columns)


def _listed_states(lists: Sequence[Tensor], rows: int, columns: int) -> States:
    leading = (1, 1, *lists[0].shape)[-3:-1]
    states = np.zeros((*leading, rows, columns), np.uint8)
    for state, name, at in ((PARTIAL, "kv", 0), (FULL, "full_kv", 2))[: len(lists) // 2]:
        counts, indices = lists[at].numpy(), lists[at + 1].numpy()
        if counts.shape != lists[0].shape or counts.shape != indices.shape[:-1] or counts.ndim > 3:
            raise InvalidArgumentError(
                f"block_mask's {name}_num_blocks and {name}_indices have the shapes "
                f"{counts.shape} and {indices.shape}, not [batch, heads, rows] and one more axis"
            )
        if counts.shape[-1] < rows:
            raise InvalidArgumentError(f"block_mask has {counts.shape[-1]} block rows, not {rows}")
        counts = counts.reshape(*leading, counts.shape[-1])[:, :, :rows]
        indices = indices.reshape(*leading, *indices.shape[-2:])[:, :, :rows]
        listed = (np.arange(indices.shape[3]) < counts[..., None]) & (indices < columns)
        if (indices[listed] < 0).any():
            raise InvalidArgumentError(f"block_mask's {name}_indices lists a negative column")
        states[(*np.nonzero(listed)[:3], indices[listed])] = state
    for axis in (0, 1):
        if (states == states.take([0], axis)).all():
            states = states.take([0], axis)
    return states


def from_lists(
    program: Program,
    lists: Sequence[Tensor],
    captured: Sequence[Tensor],
    sizes: Sequence[int],
    block: tuple[int, int],
) -> Mask:
    """As in PyTorch's kernels, the function decides only within the partial blocks."""
    states = _listed_states(lists, -(-sizes[2] // block[0]), -(-sizes[3] // block[1]))
    expression = _translate(program, captured, sizes)
    b, h = (name if size > 1 else 0 for name, size in zip("bh", states.shape, strict=False))
    return Mask.from_expr(
        f"{expression.definitions}state = states[{b}, {h}, q // {block[0]}, kv // {block[1]}];\n"
        f"state == {FULL} || state == {PARTIAL} && {expression.result}",
        *sizes[2:],
        batch=max(sizes[0], states.shape[0]),
        heads=max(sizes[1], states.shape[1]),
        tensors={"states": states, **{f"t{at}": captured[at] for at in expression.tensors}},
    )


def lists_of(states: Tensor) -> list[Tensor]:
    """The eight arrays of a BlockMask, in the order of its constructor."""
    lists = []
    for grid in (states, states.transpose(2, 3)):
        for state in (PARTIAL, FULL):
            absent = (grid != state).to(torch.uint8)
            order = absent.argsort(dim=3, stable=True)
            lists += [grid.shape[3] - absent.sum(3), order]
    return [each.to(torch.int32).contiguous() for each in lists]
