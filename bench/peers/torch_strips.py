"""A block mask for attention that takes only a dense bias: strips of rows, each with its own."""

from dataclasses import dataclass
from typing import Any

import torch
from torch_problem import BLOCK, DTYPES, Function, Problem, additive

STRIP_ROWS = 2048


@dataclass
class Strip:
    rows: slice
    keys: Any  # a slice, or indices if there are gaps
    bias: Any


def make_strip(problem: Problem, rows: slice) -> Strip:
    """With the blocks of keys that any of the rows sees, or the first block if they see none."""
    seen = problem.seen_in_every_slice(rows)
    kv_len = seen.shape[-1]
    block_of_key = torch.arange(kv_len, device=problem.device) // BLOCK
    blocks = block_of_key[seen.flatten(0, -2).any(dim=0)].unique()
    indices = torch.isin(block_of_key, blocks if len(blocks) else 0).nonzero().flatten()
    first, last = int(indices[0]), int(indices[-1])
    keys = slice(first, last + 1) if last + 1 - first == len(indices) else indices
    return Strip(rows, keys, additive(seen[..., keys], DTYPES[problem.workload["dtype"]]))


def take(cache: Any, keys: Any) -> Any:
    return cache[:, :, keys] if isinstance(keys, slice) else cache.index_select(2, keys)


def in_strips(attend: Function, problem: Problem, strip_rows: int = STRIP_ROWS) -> Function:
    """`attend` takes Q, K, V and a bias. The biases are made here, and the keys in each call."""
    q_len = problem.workload["q_len"]
    strips = [
        make_strip(problem, slice(first, min(first + strip_rows, q_len)))
        for first in range(0, q_len, strip_rows)
    ]

    def attend_all(q: Any, k: Any, v: Any) -> Any:
        outs = [attend(q[:, :, s.rows], take(k, s.keys), take(v, s.keys), s.bias) for s in strips]
        return torch.cat(outs, dim=2) if len(outs) > 1 else outs[0]

    return attend_all
