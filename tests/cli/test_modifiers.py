"""`omniattn run` with ALiBi, bias, sinks, dropout and score expressions."""

import numpy as np
import pytest
from harness import Folder, assert_close, normal


def test_all_three_files(folder: Folder, device: str) -> None:
    slopes, sinks = np.array([0.5, 0.25, 0, -0.1]), np.array([0, 2, -np.inf, -1])
    bias = normal(2, 1, 5, 7)
    bias[0, 0, 1], bias[1, 0, :, 2] = -np.inf, -1e9
    folder.save(slopes=slopes, sinks=sinks.reshape(4, 1, 1), bias=np.asfortranarray(bias))
    files = ["--alibi", "slopes.npy", "--bias", "bias.npy", "--sinks", "sinks.npy"]
    got = folder.compute("--device", device, "--softcap", "4", "--q-offset", "1", *files)
    want = folder.expect("f32", softcap=4, q_offset=1, alibi=slopes, bias=bias, sinks=sinks)
    assert_close(got, want, "f32")


def test_one_value_serves_every_head(folder: Folder) -> None:
    folder.save(one=np.array(0.5))
    got = folder.compute("--alibi", "one.npy", "--sinks", "one.npy")
    assert_close(got, folder.expect("f32", alibi=np.full(4, 0.5), sinks=np.full(4, 0.5)), "f32")


def test_bias_past_the_lengths_may_hold_anything(folder: Folder) -> None:
    lengths, bias = np.array([7, 3]), normal(2, 4, 1, 7)
    want = folder.expect("f32", kv_lens=lengths, bias=bias)
    bias[1, ..., 3:] = np.nan
    folder.save(lengths=lengths, bias=bias)
    assert_close(folder.compute("--kv-lens", "lengths.npy", "--bias", "bias.npy"), want, "f32")
    folder.save(bias=bias[1])
    folder.refuse(["--kv-lens", "lengths.npy", "--bias", "bias.npy"], "(0, 0, 3) is nan")


def test_dropout_is_the_same_on_every_device(folder: Folder, device: str) -> None:
    flags = ["--dropout", "0.5", "--seed", str(2**64 - 1)]
    assert_close(folder.compute("--device", device, *flags), folder.compute(*flags), "f32")


def test_dropout_zeroes_and_scales_probabilities(folder: Folder) -> None:
    folder.save(v=np.broadcast_to(np.eye(7), (2, 2, 7, 7)))
    plain = folder.compute()
    first, second = (folder.compute("--dropout", "0.25", "--seed", seed) for seed in "12")
    kept = first.out != 0
    assert 0.65 < kept.mean() < 0.85
    assert not np.array_equal(kept, second.out != 0)
    np.testing.assert_allclose(first.out[kept], plain.out[kept] / 0.75, rtol=1e-6)
    np.testing.assert_array_equal(first.lse, plain.lse)


@pytest.mark.parametrize(
    ("flag", "array", "cause"),
    [
        ("--alibi", np.ones(3), "4 query heads"),
        ("--alibi", np.ones((2, 2)), "4 query heads"),
        ("--alibi", np.array([1, 1, -np.inf, 1]), "(2,) is -inf"),
        ("--sinks", np.array([1e300]), "finite in f32"),
        ("--bias", np.ones((2, 5, 7)), "(2, 4, 5, 7)"),
        ("--bias", np.ones((5, 7), bool), "--mask-file"),
        ("--bias", np.full(7, np.inf), "(0,) is inf"),
    ],
)
def test_bad_files(folder: Folder, flag: str, array: np.ndarray, cause: str) -> None:
    folder.save(bad=array)
    folder.refuse([flag, "bad.npy"], flag, cause)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--dropout 1", "less than 1"),
        ("--dropout -0.1", "at least 0"),
        ("--seed 3", "--dropout"),
        ("--dropout 0.1 --seed -1", "2^64"),
        (f"--dropout 0.1 --seed {2**64}", "2^64"),
    ],
)
def test_bad_dropout(folder: Folder, flags: str, cause: str) -> None:
    folder.refuse(flags.split(), cause)


def test_a_score_expression_follows_the_other_modifiers(folder: Folder, device: str) -> None:
    bias, gain, keep = normal(5, 7), normal(2, 4), np.arange(7) % 3 != 1
    bias[2, 3] = -np.inf
    folder.save(bias=bias, gain=np.asfortranarray(gain.astype(">f8")), keep=keep)
    text = "keep[kv] && on ? min(score, 1) * gain[b, h] + (q_pos - kv) % n * step : -inf"
    flags = ["--device", device, "--softcap=3", "--bias=bias.npy", "--q-offset=-1", "--score", text]
    flags += ["--tensor=gain=gain.npy", "--tensor=keep=keep.npy"]
    flags += ["--scalar=on=true", "--scalar=n=3", "--scalar=step=0.25"]

    def score(scores: np.ndarray) -> np.ndarray:
        steps = np.subtract.outer(np.arange(5) - 1, np.arange(7)) % 3 / 4
        return np.where(keep, np.minimum(scores, 1) * gain[..., None, None] + steps, -np.inf)

    want = folder.expect("f32", softcap=3, bias=bias, score=score)
    assert_close(folder.compute(*flags), want, "f32")


def test_mask_and_score_share_their_inputs(folder: Folder) -> None:
    doc = np.array([0, 0, 1, 1, 1, 2, 2])
    folder.save(doc=doc)
    flags = ["--mask", "doc[q_pos] >= doc[kv] + m39", "--score", "score + doc[kv]"]
    flags += ["--tensor=doc=doc.npy", *(f"--scalar=m{i}=0" for i in range(40))]
    want = folder.expect("f32", mask=doc[2:, None] >= doc, score=lambda scores: scores + doc)
    assert_close(folder.compute(*flags), want, "f32")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--score", "score + slope"], "column 9"),
        (["--score", "score[0]"], "score: column 6"),
        (["--score", "log(score)"], "NaN or +inf"),
        (["--score", "x", "--scalar=x=1", "--scalar=x=2"], "already"),
        (["--score", "+".join(["score"] * 300)], "OA_MAX_SCORE_TERMS"),
        (
            ["--score", "+".join(f"x{i}" for i in range(33))]
            + [f"--scalar=x{i}=1" for i in range(33)],
            "32 inputs",
        ),
        (["--scalar=x=1"], "neither --mask nor --score"),
    ],
)
def test_bad_score_expressions(folder: Folder, flags: list[str], cause: str) -> None:
    folder.refuse(flags, cause)
