"""`omniattn run --dout`, against a formula in NumPy and against finite differences."""

import os
from itertools import pairwise
from typing import Any

import numpy as np
import pytest
from harness import BOUNDS, Array, Folder, attention, normal, rounded

BACKWARD = ["--dout=dout.npy", "--dq=dq.npy", "--dk=dk.npy", "--dv=dv.npy"]
Gradients = dict[str, Array]


@pytest.fixture
def problem(folder: Folder) -> Folder:
    folder.save(v=normal(2, 2, 7, 6), dout=normal(2, 4, 5, 6), dlse=normal(2, 4, 5))
    return folder


def formula(
    q: Array, k: Array, v: Array, dout: Array, dlse: Any = 0.0, **features: Any
) -> Gradients:
    """Also gives `scores`, the gradient of the final scores. The modifiers must have slope 1."""
    q, k, v, dout = (x.astype(np.float64) for x in (q, k, v, dout))
    batch, kv_heads, keys, dim = k.shape
    group = q.shape[1] // kv_heads
    identity = np.broadcast_to(np.eye(keys), (batch, kv_heads, keys, keys))
    p = attention(q, k, identity, **features).out
    dp = dout @ np.repeat(v, group, axis=1).swapaxes(2, 3)
    through_sum = np.asarray(dlse)[..., None] / np.log(2) - (p * dp).sum(axis=-1, keepdims=True)
    ds = p * (dp + through_sum)
    scale = features.get("scale", dim**-0.5)

    def over_group(x: Array) -> Array:
        return np.asarray(x.reshape(batch, kv_heads, group, *x.shape[2:]).sum(axis=2))

    return {
        "q": scale * ds @ np.repeat(k, group, axis=1),
        "k": scale * over_group(ds.swapaxes(2, 3) @ q),
        "v": over_group(p.swapaxes(2, 3) @ dout),
        "scores": ds,
        "sinks": ((1 - p.sum(axis=-1)) * through_sum[..., 0]).sum(axis=(0, 2)),
    }


def expect(folder: Folder, dtype: str = "f32", **features: Any) -> Gradients:
    return formula(*(rounded(folder.load(x), dtype) for x in ("q", "k", "v", "dout")), **features)


def differentiate(folder: Folder, *flags: str, named: tuple[str, ...] = ()) -> Gradients:
    folder.compute(*BACKWARD, *flags, *(f"--grad={name}=d{name}.npy" for name in named))
    gradients = {name: folder.load(f"d{name}") for name in (*"qkv", *named)}
    for name, gradient in gradients.items():
        assert (gradient.dtype, gradient.shape) == (np.float32, folder.load(name).shape)
    return gradients


def assert_gradients(got: Gradients, want: Gradients, dtype: str = "f32") -> None:
    for name, gradient in got.items():
        error = np.linalg.norm(gradient - want[name].reshape(gradient.shape))
        assert error <= 2 * BOUNDS[dtype] * np.linalg.norm(want[name]), name


@pytest.mark.parametrize(
    ("flags", "features"),
    [
        ("", {}),
        ("--causal --q-offset=-2 --scale=-0.7", {"causal": True, "q_offset": -2, "scale": -0.7}),
        ("--window=1,2 --batch-invariant", {"window": (1, 2)}),
        ("--mask=(q+kv)%3>0 --block=16,32", {"mask": np.add.outer(range(5), range(7)) % 3 > 0}),
    ],
)
def test_masks_with_a_gradient_of_lse(problem: Folder, flags: str, features: Any) -> None:
    got = differentiate(problem, "--dlse=dlse.npy", *flags.split())
    assert_gradients(got, expect(problem, dlse=problem.load("dlse"), **features))
    assert problem.report["backward"]["kernel"] == "reference"
    assert problem.report["backward"]["dispatches"] == 3


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_dout_is_rounded_once(folder: Folder, dtype: str) -> None:
    step = {"f16": 2.0**-10, "bf16": 2.0**-7}[dtype]
    just_above_a_tie = 1 + step / 2 + 2.0**-40
    folder.save(q=np.ones(1), k=np.ones(1), v=np.ones(1), dout=np.array([just_above_a_tie]))
    assert differentiate(folder, "--dtype", dtype)["v"] == 1 + step


def test_on_a_gpu_with_every_gradient(folder: Folder, gpu: str) -> None:
    folder.save(q=normal(2, 4, 37, 16), k=normal(2, 2, 45, 16), v=normal(2, 2, 45, 16, seed=1))
    bias, sinks, gain, dlse = normal(4, 1, 45), normal(4), normal(2), normal(2, 4, 37)
    folder.save(dout=normal(2, 4, 37, 16, seed=1), dlse=dlse, bias=bias, sinks=sinks, gain=gain)
    flags = ["--device", gpu, "--dtype=f16", "--causal", "--dlse=dlse.npy", "--bias=bias.npy"]
    flags += ["--sinks=sinks.npy", "--score=score + gain[b] * (kv % 2)", "--tensor=gain=gain.npy"]
    got = differentiate(folder, *flags, named=("bias", "sinks", "gain"))
    odd = np.arange(45) % 2
    added = bias + gain.reshape(2, 1, 1, 1) * odd
    want = expect(folder, "f16", dlse=dlse, causal=True, bias=added, sinks=sinks)
    want["bias"] = want["scores"].sum(axis=(0, 2))
    want["gain"] = (want["scores"] * odd).sum(axis=(1, 2, 3))
    assert_gradients(got, want, "f16")


@pytest.mark.parametrize("shape", [(2, 4, 5, 7), (2, 1, 5, 7), (4, 1, 7), (5, 1), ()], ids=str)
def test_a_bias_gets_a_gradient_of_its_own_shape(problem: Folder, shape: tuple[int, ...]) -> None:
    bias = normal(2, 4, 5, 7).flat[: int(np.prod(shape))].reshape(shape)
    problem.save(bias=bias)
    got = differentiate(problem, "--bias=bias.npy", "--dlse=dlse.npy", named=("bias",))
    want = expect(problem, bias=bias, dlse=problem.load("dlse"))
    repeated = tuple(axis for axis, size in enumerate(((1,) * 4 + shape)[-4:]) if size == 1)
    assert_gradients(got, want | {"bias": want["scores"].sum(axis=repeated)})


@pytest.mark.parametrize("shape", [(4,), (4, 1, 1), (1,), ()], ids=str)
def test_sinks_get_a_gradient_of_their_own_shape(problem: Folder, shape: tuple[int, ...]) -> None:
    sinks = np.array([0.5, 2, -np.inf, -1][: int(np.prod(shape))])
    problem.save(sinks=sinks.reshape(shape))
    got = differentiate(problem, "--sinks=sinks.npy", named=("sinks",))
    want = expect(problem, sinks=np.broadcast_to(sinks, 4))
    assert_gradients(got, want | {"sinks": want["sinks"].reshape(len(sinks), -1).sum(axis=1)})


def test_every_modifier_agrees_with_finite_differences(problem: Folder) -> None:
    slopes = np.array([0.5, 0.25, 0, -0.1])
    problem.save(slopes=slopes, bias=normal(5, 7), sinks=normal(4), warmth=np.array(0.75))
    problem.save(table=np.asfortranarray(normal(4, 3)), place=np.arange(7) % 3)
    flags = ["--softcap=2", "--alibi=slopes.npy", "--bias=bias.npy", "--sinks=sinks.npy"]
    flags += ["--dlse=dlse.npy", "--score=score * warmth + sin(score * table[h, place[kv]])"]
    flags += [f"--tensor={name}={name}.npy" for name in ("place", "table", "warmth")]
    got = differentiate(problem, *flags, named=("warmth", "sinks", "table", "bias"))

    def loss(x: Gradients) -> float:
        rates = x["table"][:, None, np.arange(7) % 3]
        result = attention(
            *(x[name] for name in "qkv"),
            softcap=2,
            alibi=slopes,
            bias=x["bias"],
            sinks=x["sinks"],
            score=lambda scores: scores * x["warmth"] + np.sin(scores * rates),
        )
        through_lse = np.vdot(result.lse, problem.load("dlse"))
        return float(np.vdot(result.out, problem.load("dout")) + through_lse)

    inputs = {name: problem.load(name).astype(np.float64) for name in got}
    for name, gradient in got.items():
        step = 1e-6 * np.random.default_rng(0).standard_normal(gradient.shape)
        above, below = (loss(inputs | {name: inputs[name] + sign * step}) for sign in (1, -1))
        tolerance = 1e-5 * np.linalg.norm(gradient * step)
        assert np.vdot(gradient, step) == pytest.approx((above - below) / 2, abs=tolerance), name


def test_dropout_has_the_pattern_of_forward(problem: Folder) -> None:
    dout = normal(2, 4, 5, 7)
    problem.save(v=np.broadcast_to(np.eye(7), (2, 2, 7, 7)), dout=dout)
    got = differentiate(problem, "--dropout=0.5", "--seed=3")
    kept = problem.load("out").astype(np.float64)
    assert 0.3 < (kept == 0).mean() < 0.7
    want = (kept.swapaxes(2, 3) @ dout).reshape(2, 2, 2, 7, 7).sum(axis=2)
    assert_gradients({"v": got["v"]}, {"v": want})


def test_keys_past_a_length_get_zeros(problem: Folder) -> None:
    lengths, k = np.array([3, 0]), problem.load("k")
    want = expect(problem, kv_lens=lengths)
    k[:, :, 3:] = np.nan
    problem.save(lengths=lengths, k=k)
    got = differentiate(problem, "--kv-lens=lengths.npy")
    assert_gradients(got, want)
    assert not any(x.any() for x in (got["q"][1], got["k"][:, :, 3:], got["v"][1]))


def test_a_packed_batch(folder: Folder) -> None:
    q_starts, kv_starts = [0, 0, 20, 21, 24], [0, 4, 30, 30, 50]
    q, dout = normal(1, 4, 24, 8), normal(1, 4, 24, 8, seed=1)
    k, v = normal(1, 2, 50, 8), normal(1, 2, 50, 8, seed=1)
    folder.save(q=q, k=k, v=v, dout=dout, rows=np.array(q_starts), keys=np.array(kv_starts))
    got = differentiate(folder, "--causal", "--q-starts=rows.npy", "--kv-starts=keys.npy")
    parts = [
        formula(q[:, :, a:b], k[:, :, c:d], v[:, :, c:d], dout[:, :, a:b], causal=True)
        for (a, b), (c, d) in zip(pairwise(q_starts), pairwise(kv_starts), strict=True)
    ]
    assert_gradients(got, {x: np.concatenate([part[x] for part in parts], axis=2) for x in "qkv"})


@pytest.mark.parametrize(("batch", "rows", "keys"), [(0, 5, 7), (2, 0, 7), (2, 5, 0)])
def test_zero_lengths(folder: Folder, batch: int, rows: int, keys: int) -> None:
    q, k = normal(batch, 4, rows, 8), normal(batch, 2, keys, 8)
    folder.save(q=q, dout=q, k=k, v=k, bias=normal(rows, keys), sinks=normal(4))
    got = differentiate(folder, "--bias=bias.npy", "--sinks=sinks.npy", named=("bias", "sinks"))
    assert not any(gradient.any() for gradient in got.values())


def test_forward_is_unchanged_and_needs_no_lse_file(folder: Folder) -> None:
    folder.save(q=normal(5, 8), k=normal(1, 7, 8), v=normal(7, 3), dout=normal(1, 1, 5, 3))
    plain = folder.compute()
    assert "backward" not in folder.report
    process = folder.run(*BACKWARD[:2], f"--dk={os.devnull}", f"--dv={os.devnull}")
    assert "backward:     reference" in process.stdout
    np.testing.assert_array_equal(folder.load("out"), plain.out)
    assert folder.load("dq").shape == (5, 8)


@pytest.mark.parametrize("missing", range(4))
def test_dout_and_the_three_gradients_go_together(problem: Folder, missing: int) -> None:
    problem.refuse(BACKWARD[:missing] + BACKWARD[missing + 1 :], BACKWARD[missing].split("=")[0])


@pytest.mark.parametrize("flag", ["--dlse=dlse.npy", "--grad=bias=dbias.npy"])
def test_other_flags_need_dout(problem: Folder, flag: str) -> None:
    problem.refuse([flag], flag.split("=")[0], "needs --dout")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--page-size=4", "paged"),
        ("--ring --kv-lens=one.npy", "ring"),
        ("--kv-dtype=f16,q8_0", "--kv-dtype q8_0"),
        ("--kv-dtype=f8_e4m3", "quantised"),
        ("--grad=bias", "a name, '=' and a value"),
        ("--grad=bias=a.npy", "--bias is not given"),
        ("--grad=sinks=a.npy", "--sinks is not given"),
        ("--alibi=one.npy --grad=alibi=a.npy", "bias, sinks or that of a --tensor"),
        ("--bias=one.npy --grad=bias=a.npy --grad=bias=b.npy", "twice"),
        ("--bias=one.npy --grad=bias=dq.npy", "same file as --dq"),
        ("--bias=one.npy --grad=bias=dout.npy", "same file as the input --dout"),
        ("--bias=one.npy --grad=bias=absent/a.npy", "--grad absent/a.npy"),
        ("--bias=one.npy --score=bias --tensor=bias=one.npy --grad=bias=a.npy", "both"),
        ("--score=score*x --scalar=x=2.0 --grad=x=a.npy", "rank 0"),
        ("--score=score*x --tensor=x=whole.npy --grad=x=a.npy", "integers"),
        ("--mask=x>0 --tensor=x=one.npy --grad=x=a.npy", "--score does not use it"),
        ("--score=score+sqrt(x-1) --tensor=x=one.npy --grad=x=a.npy", "no finite slope"),
        (" ".join(f"--grad=x{i}={i}.npy" for i in range(10)), "7 tensors"),
        (
            "--score=x0+x1+x2+x3+x4+x5+x6+x7 "
            + " ".join(f"--tensor=x{i}=one.npy --grad=x{i}={i}.npy" for i in range(8)),
            "7 tensors",
        ),
    ],
)
def test_bad_requests(problem: Folder, flags: str, cause: str) -> None:
    problem.save(one=np.array(1.0), whole=np.array(1), dq=np.arange(3))
    problem.refuse([*BACKWARD, *flags.split()], cause)


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        ("dout", np.ones((2, 4, 5, 8)), "(2, 4, 5, 6)"),
        ("dout", np.ones((4, 5, 6)), "(2, 4, 5, 6)"),
        ("dout", np.full((2, 4, 5, 6), np.nan), "(0, 0, 0, 0) is nan"),
        ("dout", np.full((2, 4, 5, 6), 7e4), "overflows f16"),
        ("dlse", np.ones((2, 4, 5, 1)), "(2, 4, 5)"),
        ("dlse", np.full((2, 4, 5), -np.inf), "(0, 0, 0) is -inf"),
    ],
)
def test_bad_files(problem: Folder, name: str, array: Array, cause: str) -> None:
    problem.save(**{name: array})
    problem.refuse([*BACKWARD, "--dlse=dlse.npy", "--dtype=f16"], f"--{name}", cause)


def test_overflowing_gradients_leave_no_file(problem: Folder) -> None:
    problem.save(dout=np.full((2, 4, 5, 6), 3e38), v=np.full((2, 2, 7, 6), 10))
    problem.refuse(BACKWARD, "not finite", "overflow", status=1)
