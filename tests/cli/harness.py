"""Runs the omniattn on PATH, and computes what it should give in f64."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Process = subprocess.CompletedProcess[str]

BOUNDS = {"f32": 1e-5, "f16": 1e-3, "bf16": 5e-3}


def omniattn(*arguments: str, **options: Any) -> Process:
    command = ["omniattn", *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=300, **options
    )


def strict_json(text: str) -> Any:
    def refuse(constant: str) -> None:
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def succeed(*arguments: str) -> str:
    process = omniattn(*arguments)
    assert process.returncode == 0, process.stderr
    return process.stdout


def assert_fails(process: Process, status: int, *words: str) -> None:
    assert process.returncode == status, process.stderr
    for word in words:
        assert word in process.stderr


@cache
def devices() -> list[dict[str, Any]]:
    return list(strict_json(succeed("devices", "--json"))["devices"])


def normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def rounded(values: Array, dtype: str) -> Array:
    if dtype == "bf16":
        fraction, exponent = np.frexp(values.astype(np.float64))
        return np.asarray(np.ldexp(np.rint(fraction * 256) / 256, exponent))
    return values.astype({"f16": np.float16, "f32": np.float32}[dtype]).astype(np.float64)


@dataclass
class Results:
    out: Array
    lse: Array
    row_max: Array


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    scale: float | None = None,
    softcap: float | None = None,
    causal: bool = False,
    q_offset: int | None = None,
    window: tuple[int, int] = (-1, -1),
    kv_lens: Array | None = None,
    mask: Array | None = None,
    alibi: Array | None = None,
    bias: Array | None = None,
    score: Callable[[Array], Array] | None = None,
    sinks: Array | None = None,
) -> Results:
    batch, heads, q_len, dim = q.shape
    lengths = np.full(batch, k.shape[2]) if kv_lens is None else np.broadcast_to(kv_lens, batch)
    lengths = lengths.astype(np.int64).reshape(batch, 1, 1, 1)
    kv_pos = np.arange(k.shape[2])
    q_pos = np.arange(q_len)[:, None] + (lengths - q_len if q_offset is None else q_offset)
    in_use = kv_pos[:, None] < lengths
    k, v = (np.repeat(np.where(in_use, x, 0), heads // x.shape[1], axis=1) for x in (k, v))

    scores = (dim**-0.5 if scale is None else scale) * (q @ k.swapaxes(2, 3))
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if alibi is not None:
        scores = scores - alibi[:, None, None] * np.abs(q_pos - kv_pos)
    if bias is not None:
        scores = np.where(bias > -1e9, scores + bias, -np.inf)
    if score is not None:
        scores = np.where(scores == -np.inf, scores, score(scores))
    visible = np.broadcast_to(kv_pos < lengths, scores.shape).copy()
    if causal:
        visible &= kv_pos <= q_pos
    if window[0] >= 0:
        visible &= kv_pos >= q_pos - window[0]
    if window[1] >= 0:
        visible &= kv_pos <= q_pos + window[1]
    if mask is not None:
        mask = mask.reshape((1,) * (4 - mask.ndim) + mask.shape).astype(bool)
        visible &= np.repeat(mask, heads // mask.shape[1], axis=1)

    scores = np.where(visible, scores, -np.inf)
    largest = scores.max(axis=-1, keepdims=True, initial=-np.inf)
    sink = -np.inf if sinks is None else sinks[:, None, None]
    base = np.maximum(largest, sink)
    finite_base = np.where(np.isfinite(base), base, 0)
    weights = np.exp(scores - finite_base)
    total = weights.sum(axis=-1, keepdims=True) + np.exp(sink - finite_base)
    total = np.maximum(total, 1)  # only an empty row has less
    lse = (base + np.log(total)) / np.log(2)
    return Results(weights / total @ v, lse[..., 0], largest[..., 0] / np.log(2))


def assert_close(got: Results, want: Results, dtype: str) -> None:
    assert got.out.shape == want.out.shape
    assert np.linalg.norm(got.out - want.out) <= BOUNDS[dtype] * np.linalg.norm(want.out)
    for ours, theirs in ((got.lse, want.lse), (got.row_max, want.row_max)):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=5e-5, atol=5e-5, equal_nan=False)


class Folder:
    """A directory that holds one `omniattn run`'s files, at first a small valid problem."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.report: dict[str, Any] = {}
        self.save(q=normal(2, 4, 5, 8), k=normal(2, 2, 7, 8), v=normal(2, 2, 7, 8, seed=1))

    def save(self, **arrays: Array) -> None:
        for name, array in arrays.items():
            np.save(self.path / f"{name}.npy", array)

    def load(self, name: str) -> Array:
        return np.asarray(np.load(self.path / f"{name}.npy"))

    def contents(self) -> dict[str, bytes]:
        return {file.name: file.read_bytes() for file in self.path.iterdir() if file.is_file()}

    def run(self, *flags: str, **options: Any) -> Process:
        defaults = {"--device": "reference"} | {
            f"--{x}": f"{x}.npy" for x in ("q", "k", "v", "out")
        }
        added = [word for pair in defaults.items() if pair[0] not in flags for word in pair]
        return omniattn("run", *added, *flags, cwd=self.path, **options)

    def compute(self, *flags: str) -> Results:
        process = self.run("--lse", "lse.npy", "--row-max", "max.npy", "--json", *flags)
        assert process.returncode == 0, process.stderr
        self.report = strict_json(process.stdout)
        results = [self.load(name) for name in ("out", "lse", "max")]
        assert all(result.dtype == np.float32 for result in results)
        return Results(*results)

    def expect(self, dtype: str, **features: Any) -> Results:
        q, k, v = (rounded(self.load(name), dtype) for name in "qkv")
        return attention(q, k, v, **features)

    def refuse(self, flags: list[str], *words: str, status: int = 2, **options: Any) -> None:
        """The run must fail, name the cause, and change nothing in the directory."""
        before = self.contents()
        process = self.run(*flags, **options)
        assert_fails(process, status, *words)
        assert process.stdout == ""
        assert self.contents() == before
