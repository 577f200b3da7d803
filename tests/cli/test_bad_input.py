"""Bad input gets status 2 and a message that names it, and no file changes."""

from typing import Any

import numpy as np
import pytest
from harness import Folder, assert_fails, normal, omniattn


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--frobnicate", "unknown"),
        ("stray.npy", "unknown"),
        ("--scale", "needs a value"),
        ("--lse --json", "needs a value"),
        ("--lse=", "empty"),
        ("--causal=0", "takes no value"),
        ("--scale 1 --scale 2", "twice"),
        ("--scale nan", "finite"),
        ("--scale -inf", "finite"),
        ("--scale 1x", "finite"),
        ("--scale 1e39", "range of f32"),
        ("--scale 1e-60", "range of f32"),
        ("--softcap 0", "positive"),
        ("--softcap -2", "positive"),
        ("--q-offset 1.5", "integer"),
        ("--q-offset 2147483648", "outside the range"),
        ("--window 3", "2 integers"),
        ("--window 3,", "2 integers"),
        ("--window 1,2,3", "2 integers"),
        ("--window -2,0", "outside the range"),
        ("--block 0,16", "outside the range"),
        ("--block 16,1025", "1024"),
        ("--dtype f64", "f32, f16 and bf16"),
        ("--kv-dtype int4", "f8_e4m3, q8_0 and q4_0"),
        ("--device metal", "vulkan[:N]"),
        ("--device vulkan:-1", "outside the range"),
        ("--q absent.npy", "absent.npy"),
        ("--q .", "directory"),
    ],
)
def test_bad_flags(folder: Folder, flags: str, cause: str) -> None:
    folder.refuse(flags.split(), flags.split()[0].split("=")[0], cause)


def test_required_flags() -> None:
    assert_fails(omniattn("run", "--q", "q", "--k", "k", "--v", "v"), 2, "--out is required")


def test_unknown_kernel(folder: Folder, device: str) -> None:
    folder.refuse(["--device", device, "--kernel", "warp9"], "warp9")


def test_an_absent_device_is_not_bad_input(folder: Folder) -> None:
    folder.refuse(["--device", "vulkan:63"], status=1)


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("k", (3, 2, 7, 8), "batch size of 3"),
        ("k", (2, 7, 8), "batch size of 1"),
        ("k", (2, 2, 7, 9), "head size of 9"),
        ("v", (2, 2, 6, 8), "token count of 6"),
        ("v", (2, 4, 7, 8), "head count of 4"),
        ("q", (2, 3, 5, 8), "3 query heads"),
        ("k", (2, 0, 7, 8), "head count of 0"),
        ("v", (2, 2, 7, 0), "head size of 0"),
        ("v", (2, 2, 7, 577), "1 to 576"),
        ("q", (0, 4, 2**40, 8), "token count"),
    ],
)
def test_bad_shapes(folder: Folder, name: str, shape: tuple[int, ...], cause: str) -> None:
    folder.save(**{name: np.zeros(shape, np.float32)})
    folder.refuse([], f"--{name}", cause)


@pytest.mark.parametrize(
    ("lengths", "cause"),
    [
        ([7, 8], "is 8"),
        ([-1, 7], "is -1"),
        ([2**32 + 3, 7], "is 4294967299"),
        ([1.5, 7], "is 1.5"),
        ([np.nan, 7], "nan"),
        ([1, 2, 3], "2 sequences"),
        ([[1], [2]], "2 sequences"),
        ([], "2 sequences"),
    ],
)
def test_bad_lengths(folder: Folder, lengths: list[Any], cause: str) -> None:
    folder.save(lengths=np.array(lengths))
    folder.refuse(["--kv-lens", "lengths.npy"], "--kv-lens", cause)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (np.ones((5, 8), bool), "8 keys, but the tensors' lengths are 5 and 7"),
        (np.ones((1, 7), bool), "1 queries"),
        (np.ones((3, 5, 7), bool), "3 heads"),
        (np.ones((3, 1, 5, 7), bool), "batch size of 3"),
        (np.zeros((5, 7), np.float32), "additive"),
        (np.full((5, 7), -10000), "0 or 1"),
    ],
)
def test_bad_masks(folder: Folder, mask: Any, cause: str) -> None:
    folder.save(mask=mask)
    folder.refuse(["--mask-file", "mask.npy"], "--mask-file", cause)


@pytest.mark.parametrize(
    ("name", "value", "flags", "cause"),
    [
        ("q", np.nan, "", "is nan"),
        ("v", -np.inf, "--causal", "is -inf"),
        ("q", 65520, "--dtype f16", "overflows f16"),
        ("k", -1e5, "--kv-dtype f16", "overflows f16"),
        ("k", 1e5, "--dtype f16 --kv-dtype f32", "overflows f16"),
        ("v", 65500, "--dtype f16 --kv-dtype bf16", "overflows f16"),
        ("v", 3.4e38, "--dtype bf16", "overflows bf16"),
        ("v", 1e300, "", "overflows f32"),
    ],
)
def test_values_that_are_not_finite_once_rounded(
    folder: Folder, name: str, value: float, flags: str, cause: str
) -> None:
    array = folder.load(name).astype(np.float64)
    array[1, 0, 4, 2] = value
    folder.save(**{name: array})
    folder.refuse(flags.split(), f"--{name}", "(1, 0, 4, 2)", cause)


def test_overflowing_scores_never_give_a_file_of_nan(folder: Folder, device: str) -> None:
    k = normal(1, 2, 9, 32) * 1e30
    folder.save(q=normal(1, 4, 3, 32) * 1e30, k=k, v=normal(1, 2, 9, 32))
    process = folder.run("--device", device)
    if process.returncode == 0:
        assert np.isfinite(folder.load("out")).all()
    else:
        assert_fails(process, 1, "overflow")
        assert "out.npy" not in folder.contents()
