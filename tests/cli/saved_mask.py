"""Reads a saved mask by the description in docs/masks.md, without the library."""

import zlib
from pathlib import Path

import numpy as np
from harness import Array


def read_mask(path: Path) -> Array:
    """The booleans [batch, heads, q_len, kv_len]."""
    data = path.read_bytes()
    assert data[:8] == b"\x89OAMASK\n"
    words = np.frombuffer(data[8:], "<u4").astype(np.int64)
    assert words[-1] == zlib.crc32(data[:-4])
    version, batch, heads, q_len, kv_len, block_q, block_kv, *counts = map(int, words[:10])
    assert version == 1
    rows, columns = -(-q_len // block_q), -(-kv_len // block_kv)
    ends = 2 * np.cumsum([batch * heads * rows, *counts[:2]])
    *pairs, tile_words = np.split(words[10:-1], ends)
    row_counts, runs, partials = (iter(each.reshape(-1, 2)) for each in pairs)
    bits = tile_words[:, None] >> np.arange(32) & 1
    tiles = bits.reshape(counts[2], block_q, -(-block_kv // 32) * 32)[:, :, :block_kv]

    blocks = np.zeros((batch * heads * rows, block_q, columns, block_kv), bool)
    for row, (run_count, partial_count) in zip(blocks, row_counts, strict=True):
        for first, count in (next(runs) for _ in range(run_count)):
            row[:, first : first + count] = True
        for column, tile in (next(partials) for _ in range(partial_count)):
            row[:, column] = tiles[tile]
    return blocks.reshape(batch, heads, rows * block_q, columns * block_kv)[..., :q_len, :kv_len]
