"""`omniattn run` against NumPy. The library's own suite covers the kernels in depth."""

from typing import Any

import numpy as np
import pytest
from harness import Folder, assert_close, attention, devices, normal, omniattn, rounded

# The cases share head sizes, so that a software device compiles few kernels.
FEATURES: list[tuple[list[str], dict[str, Any]]] = [
    ([], {}),
    (["--causal"], {"causal": True}),
    (["--causal", "--q-offset", "0"], {"causal": True, "q_offset": 0}),
    (["--causal", "--q-offset", "-9"], {"causal": True, "q_offset": -9}),
    (["--window", "5,3"], {"window": (5, 3)}),
    (["--window", "0,0"], {"window": (0, 0)}),
    (["--window", "-1,2"], {"window": (-1, 2)}),
    (["--window=4,-1", "--q-offset=2"], {"window": (4, -1), "q_offset": 2}),
    (["--window", "2147483647,2147483647"], {}),
    (["--scale", "0"], {"scale": 0.0}),
    (["--scale", "-0.25", "--causal"], {"scale": -0.25, "causal": True}),
    (["--softcap", "1.5"], {"softcap": 1.5}),
]


@pytest.fixture
def problem(folder: Folder) -> Folder:
    folder.save(q=normal(2, 4, 37, 32), k=normal(2, 2, 150, 32), v=normal(2, 2, 150, 32, seed=1))
    return folder


def random_mask(*shape: int) -> Any:
    mask = normal(*shape) > 0
    mask[..., 3, :] = False
    return mask


@pytest.mark.parametrize(("flags", "features"), FEATURES, ids=[" ".join(f) for f, _ in FEATURES])
def test_features(problem: Folder, device: str, flags: list[str], features: dict[str, Any]) -> None:
    got = problem.compute("--device", device, *flags)
    assert_close(got, problem.expect("f32", **features), "f32")


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_inputs_are_rounded_to_the_dtype(problem: Folder, device: str, dtype: str) -> None:
    got = problem.compute("--device", device, "--dtype", dtype)
    assert_close(got, problem.expect(dtype), "f32" if device == "reference" else dtype)
    assert problem.report["dtype"] == problem.report["kv_dtype"] == dtype


def test_kv_dtype_rounds_only_k_and_v(problem: Folder, device: str) -> None:
    k, v = (rounded(problem.load(name), "bf16") for name in "kv")
    got = problem.compute("--device", device, "--kv-dtype", "bf16")
    assert_close(got, attention(rounded(problem.load("q"), "f32"), k, v), "f32")


@pytest.mark.parametrize(("stored", "dtype"), [("<f2", "f16"), (">f2", "f16"), ("f8", "f32")])
def test_the_q_file_chooses_the_default_dtype(folder: Folder, stored: str, dtype: str) -> None:
    folder.save(q=folder.load("q").astype(stored))
    assert_close(folder.compute(), folder.expect(dtype), "f32")
    assert folder.report["dtype"] == dtype


@pytest.mark.parametrize(("dtype", "qk_dim", "v_dim"), [("f16", 5, 3), ("f32", 8, 6)])
def test_odd_head_sizes(folder: Folder, device: str, dtype: str, qk_dim: int, v_dim: int) -> None:
    folder.save(q=normal(1, 3, 9, qk_dim), k=normal(1, 1, 11, qk_dim), v=normal(1, 1, 11, v_dim))
    got = folder.compute("--device", device, "--dtype", dtype)
    assert_close(got, folder.expect(dtype), dtype)


@pytest.mark.parametrize("lengths", [np.array([131, 0]), np.array([20.0, 150.0]), np.array(77)])
def test_keys_past_the_lengths_may_hold_anything(
    problem: Folder, device: str, lengths: Any
) -> None:
    k, v = problem.load("k"), problem.load("v")
    for batch, length in enumerate(np.broadcast_to(lengths, 2).astype(int)):
        k[batch, :, length:] = np.nan
        v[batch, :, length:] = np.inf
    problem.save(k=k, v=v, lengths=lengths)
    got = problem.compute("--device", device, "--kv-lens", "lengths.npy", "--causal")
    assert_close(got, problem.expect("f32", kv_lens=lengths, causal=True), "f32")


@pytest.mark.parametrize("axes", [(), (2,), (4,), (2, 1), (2, 2), (2, 4)], ids=str)
def test_mask_axes_broadcast(problem: Folder, device: str, axes: tuple[int, ...]) -> None:
    mask = random_mask(*axes, 37, 150)
    problem.save(mask=mask)
    got = problem.compute("--device", device, "--mask-file", "mask.npy", "--causal")
    assert_close(got, problem.expect("f32", mask=mask, causal=True), "f32")


@pytest.mark.parametrize(("stored", "order"), [("?", "F"), ("u1", "C"), (">i8", "F")])
def test_mask_storage(problem: Folder, stored: str, order: Any) -> None:
    mask = random_mask(2, 4, 37, 150)
    problem.save(mask=mask.astype(stored, order=order))
    got = problem.compute("--mask-file", "mask.npy")
    assert_close(got, problem.expect("f32", mask=mask), "f32")


@pytest.mark.parametrize("block", [(1, 1), (7, 50), (16, 16), (64, 128), (1024, 1024)], ids=str)
def test_any_block_size(problem: Folder, device: str, block: tuple[int, int]) -> None:
    mask = random_mask(37, 150)
    problem.save(mask=mask)
    flags = ["--mask-file", "mask.npy", "--block", "{},{}".format(*block)]
    got = problem.compute("--device", device, *flags)
    assert_close(got, problem.expect("f32", mask=mask), "f32")
    assert problem.report["mask"]["block"] == list(block)


def test_mask_counts_are_for_the_given_block(folder: Folder) -> None:
    folder.save(q=normal(64, 8), k=normal(64, 8), v=normal(64, 8), mask=np.tri(64, dtype=bool))
    folder.compute("--mask-file", "mask.npy", "--block", "16,16")
    mask = folder.report["mask"]
    assert (mask["full_blocks"], mask["partial_blocks"], mask["plan_block"]) == (6, 4, [16, 16])


@pytest.mark.parametrize("block", ["16,16", "5,9"])
def test_every_kernel_can_be_forced_with_any_block(folder: Folder, device: str, block: str) -> None:
    mask = random_mask(40, 150)
    folder.save(q=normal(1, 2, 40, 64), k=normal(1, 1, 150, 64), v=normal(1, 1, 150, 64, seed=1))
    folder.save(mask=mask)
    flags = ["--device", device, "--dtype", "f16", "--mask-file", "mask.npy", "--block", block]
    for kernel in next(each for each in devices() if each["backend"] == device)["kernels"]:
        if kernel == "decode" and block != "16,16":
            continue  # re-blocking is the same for every kernel, and this one is slow to compile
        got = folder.compute(*flags, "--kernel", kernel)
        assert_close(got, folder.expect("f16", mask=mask), "f16")
        assert folder.report["kernel"] == kernel


@pytest.mark.parametrize(("batch", "q_len", "kv_len"), [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_zero_lengths(folder: Folder, device: str, batch: int, q_len: int, kv_len: int) -> None:
    k = normal(batch, 2, kv_len, 32)
    folder.save(q=normal(batch, 4, q_len, 32), k=k, v=k, lengths=np.full(batch, kv_len))
    folder.save(mask=np.ones((batch, 1, q_len, kv_len), bool))
    got = folder.compute("--device", device, "--mask-file", "mask.npy", "--kv-lens", "lengths.npy")
    assert_close(got, folder.expect("f32"), "f32")


@pytest.mark.parametrize("shape", [(8,), (5, 8), (3, 5, 8)], ids=str)
def test_results_have_the_rank_of_q(folder: Folder, shape: tuple[int, ...]) -> None:
    q, k, v = normal(*shape), normal(7, 8), normal(1, 7, 6)
    folder.save(q=q, k=k, v=v)
    got = folder.compute()
    assert got.out.shape == (*shape[:-1], 6)
    assert got.lse.shape == got.row_max.shape == shape[:-1]
    want = attention(*(x.reshape((1,) * (4 - x.ndim) + x.shape) for x in (q, k, v)))
    np.testing.assert_allclose(got.out.ravel(), want.out.ravel(), atol=1e-5)


def test_report_names_what_ran_and_what_did_not(problem: Folder, device: str) -> None:
    problem.compute("--device", device)
    report = problem.report
    kernels = report["device"]["kernels"]
    passed_over = [line.split(":")[0] for line in report["passed_over"]]
    assert report["device"]["backend"] == device
    assert set(kernels[: kernels.index(report["kernel"])]) - {"decode"} <= set(passed_over)
    assert report["seconds"] > 0

    text = problem.run("--device", device).stdout
    for fact in (report["device"]["name"], report["kernel"], "time:", *report["passed_over"]):
        assert fact in text
    for kernel in passed_over:
        problem.refuse(["--device", device, "--kernel", kernel], kernel)


def test_the_default_device_is_the_best_gpu(problem: Folder) -> None:
    best = devices()[0]
    files = [f"--{name}={name}.npy" for name in ("q", "k", "v", "out")]
    process = omniattn("run", *files, cwd=problem.path)
    if best["backend"] == "reference":
        assert process.returncode == 1
    else:
        assert process.returncode == 0
        assert best["id"] in process.stdout
        assert ("software device" in process.stderr) == best["software"]
