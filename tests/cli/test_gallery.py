"""Every entry of docs/gallery.md: its picture, and its expression against NumPy."""

import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from harness import Array, Folder, assert_close, devices, normal, succeed
from saved_mask import read_mask

PAGE = (Path(__file__).parents[2] / "docs" / "gallery.md").read_text()
MASKS = PAGE.split("\n## Masks\n")[1].split("\n## ")[0]
SCORES = PAGE.split("\n## Scores\n")[1]


def entries_of(section: str) -> dict[str, tuple[str, str]]:
    pattern = r"### (.*?)\n.*?```sh\n(.*?)```\s*```text\n(.*?)```"
    found = re.findall(pattern, section, re.DOTALL)
    return {title: (script, picture) for title, script, picture in found}


ENTRIES, SCORE_ENTRIES = entries_of(MASKS), entries_of(SCORES)

# A dense mask, and the expression's inputs that should give it.
Case = tuple[Array, dict[str, Any]]


def diagonals(rows: int, keys: int, distances: range) -> Array:
    return np.asarray(np.any([np.eye(rows, keys, keys - rows - d) for d in distances], axis=0))


def causal() -> Case:
    return np.tri(300, 450, 150, bool), {}


def sliding_window() -> Case:
    return diagonals(300, 450, range(170)), {"width": 170}


def dilated_window() -> Case:
    return diagonals(300, 450, range(0, 280, 7)), {"width": 40, "step": 7}


def global_plus_local() -> Case:
    mask = diagonals(400, 400, range(-50, 51))
    mask[:35] = mask[:, :35] = True
    return mask, {"radius": 50, "globals": 35}


def prefix_lm() -> Case:
    lengths = [0, 140, 400]
    mask = np.tile(np.tri(400, dtype=bool), (3, 1, 1, 1))
    for sequence, length in zip(mask, lengths, strict=True):
        sequence[..., :length] = True
    return mask, {"prefix": np.array(lengths)}


def triangles(lengths: list[int]) -> Array:
    mask = np.zeros((sum(lengths),) * 2, bool)
    for end, length in zip(np.cumsum(lengths), lengths, strict=True):
        mask[end - length : end, end - length : end] = np.tri(length)
    return mask


def documents() -> Case:
    lengths = [70, 1, 290, 33, 128]
    return triangles(lengths), {"doc": np.repeat(range(5), lengths)}


def shared_prefix() -> Case:
    lengths = [150, 90, 7, 200]
    mask = triangles(lengths)
    mask[150:, :150] = True
    return mask, {"part": np.repeat(range(4), lengths)}


def block_diffusion() -> Case:
    blocks = np.block([[np.eye(9), np.tri(9, k=-1)], [np.zeros((9, 9)), np.tri(9)]])
    return np.kron(blocks, np.ones((24, 24))) > 0, {"n": 9 * 24, "size": 24}


def tree_speculation() -> Case:
    nodes, context = 150, 200
    random = np.random.default_rng(0)
    mask = np.zeros((nodes, nodes), bool)
    end = np.zeros(nodes, int)
    path: list[int] = []
    for node in range(nodes):
        path = [*path[: max(len(path) - random.choice([0, 0, 0, 1, 2]), 1)], node]
        mask[node, path] = True
        end[path] = node + 1
    return np.hstack([np.ones((nodes, context), bool), mask]), {"context": context, "end": end}


def shifted_squares(height: int, width: int, r: int) -> Array:
    def along(size: int) -> Array:
        inner = np.array(
            [np.pad(np.ones(2 * r + 1), (i, size - 2 * r - 1 - i)) for i in range(size - 2 * r)]
        )
        return np.pad(inner, ((r, r), (0, 0)), "edge")

    return np.kron(along(height), along(width)) > 0


def neighbourhood_attention() -> Case:
    return shifted_squares(17, 23, 3), {"height": 17, "width": 23, "r": 3}


def sliding_tiles() -> Case:
    mask = np.kron(shifted_squares(6, 7, 2), np.ones((12, 12))) > 0
    return mask, {"tile": 12, "height": 6, "width": 7, "r": 2}


CASES: dict[str, Callable[[], Case]] = {
    "Causal": causal,
    "Sliding window": sliding_window,
    "Dilated window": dilated_window,
    "Global plus local": global_plus_local,
    "Prefix-LM": prefix_lm,
    "Documents": documents,
    "Shared prefix": shared_prefix,
    "Block diffusion": block_diffusion,
    "Tree speculation": tree_speculation,
    "Neighbourhood attention": neighbourhood_attention,
    "Sliding tiles": sliding_tiles,
}


def input_flags(inputs: dict[str, Any], directory: Path) -> list[str]:
    flags = []
    for name, value in inputs.items():
        if isinstance(value, np.ndarray):
            np.save(directory / f"{name}.npy", value)
            flags.append(f"--tensor={name}={directory}/{name}.npy")
        else:
            flags.append(f"--scalar={name}={value}")
    return flags


def test_every_entry_has_a_case() -> None:
    assert re.findall(r"^### (.*)", MASKS, re.MULTILINE) == list(ENTRIES) == list(CASES)
    assert re.findall(r"^### (.*)", SCORES, re.MULTILINE) == list(SCORE_ENTRIES) == list(FORMULAS)


@pytest.mark.parametrize("title", CASES)
def test_the_picture_is_what_the_command_prints(title: str, tmp_path: Path) -> None:
    script, picture = ENTRIES[title]
    script = script.replace("python3", shlex.quote(sys.executable))
    printed = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, text=True)
    assert printed.split("\nvisible: ")[1].split("\n", 1)[1] == picture


@pytest.mark.parametrize("block", ["128,128", "16,24"])
@pytest.mark.parametrize("title", CASES)
def test_the_expression_gives_the_dense_mask(title: str, block: str, tmp_path: Path) -> None:
    words = shlex.split(ENTRIES[title][0])
    dense, inputs = CASES[title]()
    dense = dense.reshape(-1, 1, *dense.shape[-2:])
    batch, _, q_len, kv_len = dense.shape
    flags = [f"--batch={batch}", f"--q-len={q_len}", f"--kv-len={kv_len}", f"--block={block}"]
    flags += input_flags(inputs, tmp_path)
    succeed("mask", words[words.index("mask") + 1], *flags, f"--out={tmp_path}/saved")
    np.testing.assert_array_equal(read_mask(tmp_path / "saved"), dense)


# The scores are [BATCH, HEADS, ROWS, KEYS], and the last row meets the last key.
BATCH, HEADS, ROWS, KEYS = 2, 4, 150, 200
AHEAD = np.arange(KEYS) - np.arange(KEYS - ROWS, KEYS)[:, None]

# The features of harness.attention, and the expression's inputs that should give the same.
Formula = tuple[dict[str, Any], dict[str, Any]]


def alibi() -> Formula:
    slopes = 4.0 ** -np.arange(1, HEADS + 1)
    return {"alibi": slopes}, {"slopes": slopes}


def soft_cap() -> Formula:
    return {"softcap": 1.5}, {"cap": 1.5}


def relative_position_table() -> Formula:
    table = normal(HEADS, 41)
    wide = np.pad(table, ((0, 0), (KEYS - 20, KEYS - 20)), "edge")
    return {"bias": wide[:, AHEAD + KEYS]}, {"table": table, "radius": 20}


def t5_buckets() -> Formula:
    # Wide bucket i starts at 8 * 16^(i / 8), whose square is a whole number.
    squared_starts = [d * d for d in range(1, 8)] + [64 << i for i in range(8)]
    buckets = np.searchsorted(squared_starts, AHEAD**2, side="right") + np.where(AHEAD > 0, 16, 0)
    table = normal(32, HEADS)
    return {"bias": np.moveaxis(table[buckets], 2, 0)}, {"table": table, "n": 16, "far": 128}


def graph_distance_bias() -> Formula:
    edges = np.random.default_rng(0).random((BATCH, KEYS, KEYS)) < 0.004
    edges = (edges | edges.swapaxes(1, 2)).astype(np.float32)
    table = normal(HEADS, 6)
    hops = np.full(edges.shape, -1, np.int8)
    bias = np.full((HEADS, *edges.shape), -np.inf)
    frontier = np.broadcast_to(np.eye(KEYS, dtype=bool), edges.shape)
    length = 0
    while frontier.any():
        hops[frontier] = length
        bias[:, frontier] = table[:, min(length, 5), None]
        frontier, length = (frontier @ edges > 0) & (hops < 0), length + 1
    return {"bias": bias.swapaxes(0, 1)[:, :, :ROWS]}, {"hops": hops[:, :ROWS], "table": table}


FORMULAS: dict[str, Callable[[], Formula]] = {
    "ALiBi": alibi,
    "Soft cap": soft_cap,
    "Relative-position table": relative_position_table,
    "T5 buckets": t5_buckets,
    "Graph-distance bias": graph_distance_bias,
}


@pytest.mark.parametrize("title", FORMULAS)
def test_the_scores_are_what_the_command_prints(title: str, tmp_path: Path) -> None:
    script, picture = SCORE_ENTRIES[title]
    functions = SCORES.split("```sh\n")[1].split("```")[0]
    script = (functions + script).replace("python3", shlex.quote(sys.executable))
    assert subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, text=True) == picture


@pytest.mark.parametrize("title", FORMULAS)
def test_the_expression_gives_the_formula(title: str, folder: Folder, device: str) -> None:
    is_emulated = all(each["software"] for each in devices() if each["backend"] == device)
    if is_emulated and device != "reference" and title != "T5 buckets":
        pytest.skip("a software driver compiles slowly, so it gets only the hardest entry")
    words = shlex.split(SCORE_ENTRIES[title][0])
    features, inputs = FORMULAS[title]()
    keys, values = (normal(BATCH, 2, KEYS, 8, seed=seed) for seed in (0, 1))
    folder.save(q=normal(BATCH, HEADS, ROWS, 8), k=keys, v=values)
    flags = ["--device", device, "--score", words[words.index("--score") + 1]]
    got = folder.compute(*flags, *input_flags(inputs, folder.path))
    assert_close(got, folder.expect("f32", **features), "f32")
