"""`omniattn bench`, on tiny shapes."""

import fcntl
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import BOUNDS, assert_fails, devices, omniattn, strict_json, succeed

TINY = "1,2,1,20,40,32"
DOCUMENTS = [3000, 517, 4099, 1200, 77, 2500, 3991, 1000]


def triangle(length: int) -> int:
    return length * (length + 1) // 2


def test_standard_workloads_count_visible_scores() -> None:
    older = 131072 - 4096
    in_stripes = int(np.cumsum(np.arange(older) % 4096 < 128).sum())
    scores_times_dim = {
        "dense-d128": 64 * 4096**2 * 128,
        "causal-d128": 64 * triangle(4096) * 128,
        "dense-d64": 128 * 4096**2 * 64,
        "dense-d256": 32 * 4096**2 * 256,
        "causal-gqa-8k": 32 * triangle(8192) * 128,
        "append": 32 * (triangle(1664) - triangle(1664 - 512)) * 128,
        "window": 16 * (triangle(16384) - triangle(16384 - 1024)) * 128,
        "documents": 16 * sum(map(triangle, DOCUMENTS)) * 128,
        "softcap": 64 * triangle(4096) * 128,
        "softcap-expr": 64 * triangle(4096) * 128,
        "alibi": 64 * triangle(4096) * 128,
        "alibi-expr": 64 * triangle(4096) * 128,
        "mixed": 32 * (triangle(4096) - triangle(2048) + 32 * 4096) * 128,
        "decode-b1-32k": 32 * 32768 * 128,
        "decode-b32-4k": 32 * 32 * 4096 * 128,
        "decode-uniform": 32 * (32768 + 63 * 512) * 128,
        "decode-skewed": 32 * (32768 + 63 * 512) * 128,
        "latent-h16": 32 * 16 * 4096 * (576 + 512) // 2,
        "latent-h128": 32 * 128 * 4096 * (576 + 512) // 2,
        "dense-512": 512 * 512**2 * 64,
        "causal-512": 256 * triangle(512) * 128,
        "dense-1k": 128 * 1024**2 * 128,
        "causal-1k": 256 * triangle(1024) * 64,
        "vision": 512 * 577**2 * 64,
        "diffusion": 24 * 4352**2 * 128,
        "causal-d80": 128 * triangle(2048) * 80,
        "causal-d96": 64 * triangle(4096) * 96,
        "causal-token-major": 64 * triangle(4096) * 128,
        "ggml-interface": 32 * (triangle(4096) - triangle(4096 - 512)) * 128,
        "sparse-128k": 8 * (triangle(131072) - triangle(older) + in_stripes) * 128,
    }
    for name in ("dense-d128", "causal-d128", "causal-gqa-8k", "decode-b32-4k"):
        scores_times_dim[f"{name}-paged"] = scores_times_dim[name]
    for form in ("q8_0", "q4_0", "e4m3", "paged"):
        scores_times_dim[f"decode-b1-32k-{form}"] = scores_times_dim["decode-b1-32k"]
    flops = {name: 4 * count for name, count in scores_times_dim.items()}
    for name in ("dense-d128", "causal-d128", "dense-d64", "causal-gqa-8k", "window", "documents"):
        flops[f"{name}-backward"] = 10 * scores_times_dim[name]
    listed = strict_json(succeed("bench", "--list", "--json"))["workloads"]
    assert {each["name"]: each["flops"] for each in listed} == flops
    assert [each["documents"] for each in listed if each["documents"]] == [DOCUMENTS] * 2
    for each in listed:
        assert each["caches"] == (5 if each["q_len"] == 1 else 1)
        assert each["baseline"] in [None, *scores_times_dim]


def test_workloads_count_the_bytes_of_their_keys() -> None:
    keys = 8 * 32768
    expected = {
        "decode-b1-32k-paged": keys * 2 * 256,
        "decode-b1-32k-q8_0": keys * 2 * 4 * 34,
        "decode-b1-32k,k=q4_0,v=f8_e4m3": keys * (4 * 18 + 128 + 4),
        "decode-skewed": 8 * (32768 + 63 * 512) * 2 * 256,
        "latent-h16": 32 * 4096 * 576 * 2,
    }
    listed = strict_json(succeed("bench", "--list", "--json", *expected))["workloads"]
    assert {each["name"]: each["kv_bytes"] for each in listed} == expected


def test_each_variant_is_checked_and_timed(device: str) -> None:
    variants = ["", ",causal", ",window=7", ",documents", ",softcap=2"]
    variants += [",alibi-expr"] + [",alibi", ",softcap-expr=2"] * (device == "reference")
    shapes = [f"2,2,1,70,90,32{variant}" for variant in variants]
    shapes += ["2,4,2,2,50,32,rest=1x9,page=16,kv=q8_0", "1,1,1,40,20,32,causal"]
    flags = [f"--shape={shape}" for shape in shapes]
    report = strict_json(succeed("bench", "--json", "--device", device, *flags))
    assert (report["format"], report["dtype"]) == (1, "f16")
    assert [result["workload"] for result in report["results"]] == shapes
    for result in report["results"]:
        assert result["status"] == "ok"
        assert 0 < result["min_seconds"] <= result["seconds"] <= result["max_seconds"]
        assert result["plan_seconds"] > 0
        assert 0 < result["out_error"] <= BOUNDS["f16"]


def results_of(*arguments: str) -> list[dict]:
    return strict_json(succeed("bench", "--json", *arguments))["results"]


def test_layouts_and_storage_types_change_no_value() -> None:
    forms = ["causal", "causal,rest=3x9", "page=4,kv=f8_e4m3", "causal,backward"]
    forms += ["rest=3x9,backward"]
    for variant in ("token-major", "q=f32"):
        shapes = [f"2,4,2,20,37,32,{form}{end}" for form in forms for end in ("", f",{variant}")]
        errors = [each["out_error"] for each in results_of("--device=reference", *shapes)]
        for form, plain, varied in zip(forms, errors[::2], errors[1::2], strict=True):
            has_wider_dq = variant == "q=f32" and "backward" in form
            assert 0 < varied <= plain if has_wider_dq else 0 < varied == plain


def test_ggmls_interface_converts_its_mask_in_every_call(device: str) -> None:
    shape = "1,2,1,70,200,32,sparse=33,token-major,q=f32,out=f32"
    blocks, dense = results_of("--device", device, shape, f"{shape},dense-mask")
    assert max(blocks["out_error"], dense["out_error"]) <= BOUNDS["f16"]
    assert dense["workspace_bytes"] > blocks["workspace_bytes"]
    assert dense["first_result_seconds"] > dense["plan_seconds"]


def test_a_workloads_own_dtype_stands() -> None:
    own, other = results_of("--device=reference", "--dtype=f32", f"{TINY},dtype=bf16", TINY)
    assert other["out_error"] <= BOUNDS["f32"] < BOUNDS["f16"] < own["out_error"]


@pytest.mark.parametrize("source", ["expression", "array", "saved"])
def test_the_users_mask_is_counted_and_checked(source: str, tmp_path: Path) -> None:
    text = "(q + kv + b + h // 2) % step == 0 && q != 0 || kv < 128 && q > 127"
    b, h, q, kv = np.ogrid[:2, :4, :260, :140]
    seen = ((q + kv + b + h // 2) % 3 == 0) & (q != 0) | (kv < 128) & (q > 127)
    flags = ["--mask-file", str(tmp_path / "mask.npy")]
    if source == "expression":
        flags = ["--mask", text, "--scalar=step=3"]
    elif source == "array":
        np.save(flags[1], seen[:, ::2])
    else:
        shape = ["--batch=2", "--heads=4", "--q-len=260", "--kv-len=140", "--block=24,40"]
        succeed("mask", text, "--scalar=step=3", *shape, "--out", flags[1])
    forms = {"": 4 * seen.sum(), ",dense-mask": 4 * seen.sum()}
    forms[",alibi,backward,out=f32"] = 10 * (seen & (kv <= q - 120)).sum()
    results = results_of("--device=reference", *flags, *(f"2,4,2,260,140,2{end}" for end in forms))
    flops = [result["tflops"] * result["seconds"] * 1e12 for result in results]
    assert flops == pytest.approx([2 * count for count in forms.values()])


def test_each_form_of_cache_is_checked_and_timed() -> None:
    forms = ["kv=q8_0", "k=q4_0,v=f8_e4m3,page=4", "latent=32,kv=f8_e4m3", "page=1,lens,invariant"]
    forms += ["rest=1x9", "rest=1x9,packed", "rest=2x21,page=16,kv=q4_0", "window=7,page=8"]
    shapes = [f"3,4,2,2,37,64,{form}" for form in forms]
    shapes += [f"3,2,1,20,37,32,causal,rest=1x9{form}" for form in ("", ",page=8")]
    results = strict_json(succeed("bench", "--json", "--device=reference", *shapes))["results"]
    assert [result["workload"] for result in results] == shapes
    for result in results:
        assert 0 < result["out_error"] <= BOUNDS["f16"]


def test_each_variant_is_checked_and_timed_backward() -> None:
    variants = ["causal", "window=1", "documents", "softcap-expr=2", "alibi", "latent=8,k=f32"]
    variants += ["causal,rest=3x9", "rest=20x9", "atomics"]
    shapes = [f"2,4,2,20,70,16,backward,{variant}" for variant in variants]
    shapes += ["1,1,1,70,20,5,causal,backward", "1,2,1,1,9,8,backward"]
    results = strict_json(succeed("bench", "--json", "--device=reference", *shapes))["results"]
    assert [result["workload"] for result in results] == shapes
    for result in results:
        errors = [result[f"{name}_error"] for name in ("dq", "dk", "dv")]
        assert 0 <= max(errors) == result["out_error"] <= BOUNDS["f16"]
        assert result["dispatches"] <= 4


def test_a_backward_kernel_is_timed_alone() -> None:
    shapes = [f"1,1,1,9,9,5,backward{which}" for which in ("", "=dq", "=dkv")]
    command = ["bench", "--json", "--device=reference", "--dtype=bf16", *shapes]
    whole, dq, dkv = results = strict_json(succeed(*command))["results"]
    flops = [result["tflops"] * result["seconds"] * 1e12 for result in results]
    assert flops == pytest.approx([per_score * 5 * 81 for per_score in (10, 6, 8)])
    assert dq["dispatches"] == dkv["dispatches"] == whole["dispatches"] - 1
    assert "dk_error" not in dq
    assert "dq_error" not in dkv
    assert 0 < dq["dq_error"] == whole["dq_error"]
    assert 0 < dkv["dk_error"] == whole["dk_error"]
    assert_fails(omniattn(*command, "--kv-splits=2"), 1, "do not apply to backward")


def test_splits_are_swept_and_the_pass_can_be_chosen(gpu: str) -> None:
    command = ["bench", "--json", "--device", gpu, "--dtype=f32", "2,2,1,1,500,32"]
    results = strict_json(succeed(*command, "--kv-splits=1", "--kv-splits=3"))["results"]
    assert [(each["kernel"], each["kv_splits"]) for each in results] == [
        ("decode", 1),
        ("decode", 3),
    ]
    (result,) = strict_json(succeed(*command, "--pass=prefill"))["results"]
    assert result["kernel"] != "decode"


def test_timing_waits_for_other_users_of_the_lock(tmp_path: Path) -> None:
    command = ["omniattn", "bench", "--device=reference", "1,1,1,1,1,1", "--lock=lock"]
    with (tmp_path / "lock").open("w+") as lock:
        fcntl.lockf(lock, fcntl.LOCK_SH)
        process = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(timeout=0.3)
    assert process.wait(timeout=60) == 0


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_other_dtypes(dtype: str) -> None:
    flags = ["--device", "reference", "--shape", "1,1,1,9,9,5", "--dtype", dtype]
    (result,) = strict_json(succeed("bench", "--json", *flags))["results"]
    assert result["out_error"] <= BOUNDS[dtype]
    assert result["tflops"] == pytest.approx(4 * 5 * 81 / result["seconds"] / 1e12)


def test_a_refused_configuration_stops_no_other() -> None:
    awkward = os.fsdecode(b'a"\\\n\xff\xc3\xa9=1')
    flags = ["--device=reference", "--kernel=reference", "--shape", TINY]
    flags += ["--settings", awkward, "--settings", ""]
    process = omniattn("bench", "--json", *flags)
    assert_fails(process, 1, "1 of 2")
    refused, timed = strict_json(process.stdout)["results"]
    assert (refused["status"], timed["status"]) == ("refused", "ok")
    assert refused["settings"] == 'a"\\\n\ufffd\xe9=1'
    assert "seconds" not in refused
    assert "refused" in omniattn("bench", *flags).stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("dense-d129", "no such workload"),
        ("--shape 1,2,3", "6 integers"),
        ("--shape 1,3,2,8,8,8", "multiple"),
        ("--shape 1,1,1,8,8,577", "576"),
        ("--shape 99999,99999,1,99999,8,8", "elements"),
        (f"--shape {TINY},sparse", "variants"),
        (f"{TINY},causal,alibi", "already has a mask"),
        (f"{TINY},page=24", "power of two"),
        (f"{TINY},kv=q5_0", "q4_0"),
        ("1,1,1,1,8,48,v=q8_0", "multiple of 32"),
        (f"{TINY},rest=1x1", "batch of 2"),
        ("2,1,1,4,8,8,rest=5x8", "1 to 4"),
        ("2,1,1,4,8,8,rest=1x8,window=2", "does not combine"),
        (f"{TINY},latent=33", "1 to 32"),
        (f"{TINY},latent=32,v=q8_0", "K's type"),
        (f"{TINY},backward=dk", "variants"),
        (f"{TINY},backward,page=8", "no paged or quantised"),
        (f"{TINY},backward,v=f8_e4m3", "no paged or quantised"),
        (f"{TINY},atomics", "needs backward"),
        (f"{TINY},q=bf16", "q=f32"),
        (f"{TINY},dtype=q8_0", "bf16"),
        ("2,1,1,4,8,8,rest=1x8,dense-mask", "does not combine"),
        ("--mask true", "needs a workload"),
        (f"{TINY} --mask false", "hides every key"),
        (f"{TINY} --mask q<", "--mask"),
        (f"{TINY},window=3 --mask true", "already has a mask"),
        (f"{TINY} --mask true --mask-file x", "exclude"),
        (f"{TINY} --mask-file /dev/null", "--mask-file /dev/null"),
        (f"{TINY} --scalar a=1", "--scalar is for --mask"),
        (f"{TINY} --cache missing", "--cache missing"),
        ("--kv-splits 1025", "0 to 1024"),
        ("--pass backward", "prefill or decode"),
        ("--lock /", "--lock /"),
        ("--settings tile_q=64", "--kernel"),
        ("--device reference dense-d128", "too long"),
    ],
)
def test_bad_requests(flags: str, cause: str) -> None:
    assert_fails(omniattn("bench", *flags.split()), 2, cause)


def test_a_software_device_defaults_to_small_shapes() -> None:
    if not devices()[0]["software"] or devices()[0]["backend"] == "reference":
        pytest.skip("the default device is not a software one")
    process = omniattn("bench")
    assert process.returncode == 0, process.stderr
    assert "too long" in process.stderr
    assert "1,4,4,256,256,64" in process.stdout
