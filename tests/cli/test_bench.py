"""`omniattn bench` and bench/compare.py, on tiny shapes."""

import fcntl
import importlib
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
from harness import BOUNDS, assert_fails, devices, omniattn, strict_json, succeed

TINY = "1,2,1,20,40,32"
DOCUMENTS = [3000, 517, 4099, 1200, 77, 2500, 3991, 1000]


def triangle(length: int) -> int:
    return length * (length + 1) // 2


def test_standard_workloads_count_visible_scores() -> None:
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


# Its KHR path crashes at once. The others print one result and then crash.
FAKE_GGML = """#!/bin/sh
seconds=0.002
[ -n "$GGML_VK_DISABLE_COOPMAT2" ] && seconds=
[ -n "$GGML_VK_DISABLE_COOPMAT" ] && seconds=0.1
echo '{"device": {"name": "fake"}, "results": ['
[ -n "$seconds" ] && echo '{"workload": "'"$1"'", "status": "ok", "seconds": '$seconds'},'
echo 'out of luck' >&2
exit 3
"""


def test_compare_keeps_results_beside_failing_peers(tmp_path: Path) -> None:
    ggml = tmp_path / "ggml"
    ggml.write_text(FAKE_GGML)
    ggml.chmod(0o755)
    script = Path(__file__).parents[2] / "bench" / "compare.py"
    peers = [f"--peer=ggml-{path}" for path in ("coopmat2", "khr", "scalar")]
    flags = ["--kernel=reference", *peers, f"--ggml={ggml}", "--json=report.json"]
    command = [sys.executable, "-B", str(script), TINY, f"{TINY},causal", *flags]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1
    assert "out of luck" in process.stdout

    report = strict_json((tmp_path / "report.json").read_text())
    figures = {each["contender"]: each for each in report["figures"] if each["workload"] == TINY}
    rounds = {name: len(figure["round_seconds"]) for name, figure in figures.items()}
    assert rounds == {"reference": 3, "ggml-coopmat2": 3, "ggml-khr": 1, "ggml-scalar": 1}
    timed, untimed = report["ratios"]
    assert (timed["peer"], timed["peers_without_time"]) == ("ggml-coopmat2", ["ggml-khr"])
    assert timed["speedup"] == pytest.approx(0.002 / min(figures["reference"]["round_seconds"]))
    assert untimed["speedup"] is None


@pytest.fixture
def compare(monkeypatch: pytest.MonkeyPatch) -> ModuleType:
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return importlib.import_module("compare")


def test_compare_pairs_backward_with_pytorch(compare: ModuleType) -> None:
    workloads = ["causal-d128-backward", "window-backward", "dense-d64,backward=dq"]
    options = compare.make_parser().parse_args([*workloads, "--kernel=cuda", "--kernel=vulkan"])
    peers = [pairing.peers for pairing in compare.choose_pairings(options)]
    assert peers == [["cudnn"], ["flex"], [], ["fa2"], ["flex"], []]


def test_compare_gives_the_cost_over_a_baseline(compare: ModuleType) -> None:
    seconds = {"decode-b1-32k": 4, "decode-b1-32k-q8_0": 3, "decode-b1-32k,page=8": 5}
    seconds |= {"decode-skewed": 7}
    options = compare.make_parser().parse_args([*seconds, "--kernel=cuda"])
    pairings = compare.choose_pairings(options)
    assert [pairing.peers for pairing in pairings] == [["cudnn"], [], [], []]
    entries = compare.empty_entries(pairings)
    for name, entry in entries["cuda"].items():
        entry.rounds.append({"status": "ok", "seconds": seconds[name]})
    costs = compare.build_report(pairings, entries)["costs"]
    assert {cost["workload"]: cost["time_ratio"] for cost in costs} == {
        "decode-b1-32k-q8_0": 0.75,
        "decode-b1-32k,page=8": 1.25,
    }
