"""`omniattn run` over quantised, paged, packed and ring caches, and its choice of pass."""

from itertools import pairwise
from typing import Any

import numpy as np
import pytest
from harness import Array, Folder, Results, assert_close, attention, normal, rounded

E4M3_VALUES = np.array(
    [b * 2.0**-9 if b < 8 else (8 + b % 8) * 2.0 ** (b // 8 - 10) for b in range(127)]
)
Q_STARTS = np.array([0, 20, 20, 21, 24])
KV_STARTS = np.array([0, 30, 35, 35, 50])


@pytest.fixture
def problem(folder: Folder) -> Folder:
    folder.save(q=normal(2, 4, 3, 32), k=normal(2, 2, 50, 32), v=normal(2, 2, 50, 32, seed=1))
    return folder


@pytest.fixture
def packed(folder: Folder) -> Folder:
    folder.save(q=normal(1, 4, 24, 8), k=normal(1, 2, 50, 8), v=normal(1, 2, 50, 8, seed=1))
    folder.save(q_starts=Q_STARTS, kv_starts=KV_STARTS)
    return folder


def dequantised(values: Array, dtype: str, scale: Any = 1.0) -> Array:
    if dtype == "f8_e4m3":
        scale = np.asarray(scale, np.float64)[..., None]
        nearest = np.abs(np.abs(values / scale)[..., None] - E4M3_VALUES).argmin(axis=-1)
        return np.asarray(np.sign(values) * E4M3_VALUES[nearest] * scale)
    if dtype not in ("q8_0", "q4_0"):
        return rounded(values, dtype)
    blocks = values.reshape(-1, 32)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1)[:, None], axis=1)
    step = np.abs(extreme) / np.float32(127) if dtype == "q8_0" else extreme / np.float32(-8)
    codes = np.rint(blocks / step).clip(max=127 if dtype == "q8_0" else 7)
    return np.asarray(codes * rounded(step, "f16")).reshape(values.shape)


def joined(parts: list[Results]) -> Results:
    fields = ("out", "lse", "row_max")
    return Results(*(np.concatenate([getattr(part, x) for part in parts], axis=2) for x in fields))


@pytest.mark.parametrize("dtypes", ["q8_0", "q4_0", "f8_e4m3", "q8_0,q4_0", "f16,f8_e4m3"])
def test_quantised_keys_and_values(problem: Folder, dtypes: str) -> None:
    k_dtype, v_dtype = (dtypes.split(",") * 2)[:2]
    k, v = dequantised(problem.load("k"), k_dtype), dequantised(problem.load("v"), v_dtype)
    got = problem.compute("--kv-dtype", dtypes)
    assert_close(got, attention(problem.load("q"), k, v), "f32")
    assert (problem.report["k_dtype"], problem.report["v_dtype"]) == (k_dtype, v_dtype)
    assert problem.report["kv_dtype"] == (k_dtype if k_dtype == v_dtype else None)


@pytest.mark.parametrize("shape", [(), (2, 1), (2, 1, 1), (50,), (2, 2, 50)], ids=str)
def test_scales_broadcast_and_follow_their_pages(problem: Folder, shape: tuple[int, ...]) -> None:
    scale = np.float32(30) + np.abs(normal(*shape))
    problem.save(v=problem.load("v") * 1000, k_scale=1 / scale, v_scale=scale)
    k, v = (dequantised(problem.load(x), "f8_e4m3", problem.load(f"{x}_scale")) for x in "kv")
    flags = ["--kv-dtype=f8_e4m3", "--k-scale=k_scale.npy", "--v-scale=v_scale.npy"]
    for pages in ([], ["--page-size=8"]):
        assert_close(problem.compute(*flags, *pages), attention(problem.load("q"), k, v), "f32")


@pytest.mark.parametrize("page_size", [1, 16, 64])
def test_pages_change_no_result(problem: Folder, page_size: int) -> None:
    mask = normal(3, 50) > 0
    problem.save(mask=mask)
    got = problem.compute(f"--page-size={page_size}", "--causal", "--mask-file=mask.npy")
    assert_close(got, problem.expect("f32", causal=True, mask=mask), "f32")


@pytest.mark.parametrize(("batch", "kv_len"), [(0, 4), (2, 0)])
def test_an_empty_pool(folder: Folder, batch: int, kv_len: int) -> None:
    k = normal(batch, 2, kv_len, 8)
    folder.save(q=normal(batch, 4, 3, 8), k=k, v=k)
    assert_close(folder.compute("--page-size=4"), folder.expect("f32"), "f32")


def test_decode_over_quantised_pages(problem: Folder, gpu: str) -> None:
    lengths = np.array([50, 17])
    k, v = (dequantised(problem.load(name), "q8_0") for name in "kv")
    problem.save(lengths=lengths)
    flags = ["--kv-dtype=q8_0", "--page-size=16", "--kv-lens=lengths.npy", "--kv-splits=2"]
    got = problem.compute("--device", gpu, "--causal", *flags)
    assert_close(got, attention(problem.load("q"), k, v, causal=True, kv_lens=lengths), "f32")
    assert problem.report["kernel"] == "decode"


@pytest.mark.parametrize(
    ("rows", "flags", "decodes"),
    [
        (16, "", True),
        (17, "", False),
        (16, "--pass prefill", False),
        (17, "--pass decode", True),
        (16, "--kernel portable", False),
        (16, "--kernel portable --pass decode", True),
    ],
)
def test_the_rows_choose_the_pass(
    problem: Folder, gpu: str, rows: int, flags: str, decodes: bool
) -> None:
    problem.save(q=normal(2, 2, rows, 32))
    arguments = ["--device", gpu, *flags.split()]
    assert_close(problem.compute(*arguments), problem.expect("f32"), "f32")
    assert problem.report["kernel"] == ("decode" if decodes else "portable")
    assert problem.report["decode_base"] == ("portable" if decodes else "")
    if decodes:
        assert "on portable, with kv_splits=3" in problem.run("--kv-splits=3", *arguments).stdout
    else:
        problem.refuse(["--kv-splits=3", *arguments], "--pass decode")


@pytest.mark.parametrize("hiding", ["--causal", "--mask=kv_pos <= q_pos"])
def test_packed_rows_and_keys(packed: Folder, hiding: str) -> None:
    q, k, v = (packed.load(name) for name in "qkv")
    bias = normal(4, 1, 20, 30)
    packed.save(bias=bias)
    parts = []
    for b, (rows, keys) in enumerate(zip(pairwise(Q_STARTS), pairwise(KV_STARTS), strict=True)):
        own = (q[:, :, slice(*rows)], k[:, :, slice(*keys)], v[:, :, slice(*keys)])
        own_bias = bias[b, :, : rows[1] - rows[0], : keys[1] - keys[0]]
        parts.append(attention(*own, causal=True, bias=own_bias))
    flags = ["--q-starts=q_starts.npy", "--kv-starts=kv_starts.npy", "--bias=bias.npy", hiding]
    assert_close(packed.compute(*flags), joined(parts), "f32")
    report = packed.report
    assert (report["batch"], report["q_len"], report["kv_len"]) == (4, 20, 30)


def test_packed_rows_over_pages(packed: Folder) -> None:
    q, k, lengths = packed.load("q"), normal(4, 2, 30, 8), np.diff(KV_STARTS)
    packed.save(k=k, v=-k, lengths=lengths)
    parts = [
        attention(q[:, :, slice(*rows)], k[b, None], -k[b, None], causal=True, kv_lens=lengths[b])
        for b, rows in enumerate(pairwise(Q_STARTS))
    ]
    flags = ["--q-starts=q_starts.npy", "--kv-lens=lengths.npy", "--page-size=4", "--causal"]
    assert_close(packed.compute(*flags), joined(parts), "f32")


@pytest.mark.parametrize("pages", [[], ["--page-size=4"]], ids=str)
def test_a_ring_holds_the_newest_keys(problem: Folder, pages: list[str]) -> None:
    lengths, slots = np.array([50, 9]), 12
    want = problem.expect("f32", kv_lens=lengths, causal=True, window=(6, -1))
    for name in "kv":
        whole, ring = problem.load(name), np.full((2, 2, slots, 32), np.nan)
        for batch, length in enumerate(lengths):
            for key in range(length):
                ring[batch, :, key % slots] = whole[batch, :, key]
        problem.save(**{name: ring}, lengths=lengths)
    got = problem.compute("--ring", "--kv-lens=lengths.npy", "--causal", "--window=6,-1", *pages)
    assert_close(got, want, "f32")


def test_a_sequence_has_the_same_bits_alone(problem: Folder, gpu: str) -> None:
    problem.save(k=normal(2, 2, 1500, 32), v=normal(2, 2, 1500, 32, seed=1))
    together = problem.compute("--device", gpu, "--batch-invariant")
    problem.save(**{name: problem.load(name)[1:] for name in "qkv"})
    alone = problem.compute("--device", gpu, "--batch-invariant")
    assert together.out[1:].tobytes() == alone.out.tobytes()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--kv-dtype q8_0", "head size 8 is not a multiple of 32"),
        ("--kv-dtype f16,f16,f16", "q4_0"),
        ("--kv-dtype ,f16", "q4_0"),
        ("--dtype q8_0", "f32, f16 and bf16"),
        ("--page-size 12", "power of two"),
        ("--page-size 0", "range 1 to"),
        ("--kv-splits 0", "range 1 to 1024"),
        ("--pass both", "prefill or decode"),
        ("--ring", "needs --kv-lens"),
        ("--ring --kv-lens one.npy --page-size 4", "whole number of pages"),
        ("--batch-invariant --dropout 0.1", "excludes --dropout"),
        ("--k-scale one.npy", "only f8_e4m3"),
        ("--kv-dtype f8_e4m3 --v-scale zero.npy", "a scale is from"),
        ("--kv-dtype f8_e4m3 --k-scale q_starts.npy", "does not broadcast"),
        ("--kv-starts kv_starts.npy", "needs --q-starts"),
        ("--q-starts q_starts.npy", "give --kv-starts"),
        ("--q-starts q_starts.npy --kv-starts kv_starts.npy --page-size 4", "excludes"),
        ("--q-starts q_starts.npy --kv-starts q_starts.npy", "not from 0 to the 50"),
        ("--q-starts kv_starts.npy", "24 tokens of --q"),
        ("--q-starts lengths.npy", "not lengths"),
        ("--q-starts q.npy", "[batch + 1]"),
        ("--q-starts q_starts.npy --kv-starts whole.npy", "but --q-starts has 4"),
    ],
)
def test_bad_requests(packed: Folder, flags: str, cause: str) -> None:
    packed.save(
        one=np.array(1), zero=np.array(0), lengths=np.diff(Q_STARTS), whole=np.array([0, 50])
    )
    packed.refuse(flags.split(), cause)


@pytest.mark.parametrize(
    ("value", "flags", "cause"),
    [
        (465, "--kv-dtype f8_e4m3", "overflows f8_e4m3"),
        (6e5, "--kv-dtype q4_0", "overflows q4_0"),
        (9e6, "--kv-dtype q8_0", "overflows q8_0"),
        (1e5, "--kv-dtype q8_0 --dtype f16", "overflows f16"),
        (np.nan, "--kv-dtype q8_0", "finite"),
    ],
)
def test_values_that_do_not_survive(problem: Folder, value: float, flags: str, cause: str) -> None:
    k = problem.load("k")
    k[1, 0, 7, 20] = value
    problem.save(k=k)
    problem.refuse(flags.split(), "(1, 0, 7, 20)", cause)
