"""`omniattn check`, and that it notices each kind of fault."""

import os
import platform
import subprocess

import pytest
from harness import Process, assert_fails, devices, omniattn, strict_json, succeed


def faulty(fault: str, *arguments: str) -> Process:
    command = ["omniattn-faulty", "check", "--device", "reference", *arguments]
    environment = os.environ | {"FAULT": fault}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)


def test_every_case_passes_on_the_reference() -> None:
    report = strict_json(succeed("check", "--device", "reference", "--json", "--seconds", "600"))
    names = succeed("check", "--list").split()
    assert strict_json(succeed("check", "--list", "--json"))["cases"] == names
    assert len(set(names)) == len(names)
    passed = {run["case"] for run in report["runs"] if run["outcome"] == "passed"}
    assert set(names) - passed == {"many-sequences"}
    assert report["passed"] + report["declined"] == len(report["runs"])
    assert all(run["error_share"] < 1 for run in report["runs"])


def test_every_kernel_of_a_gpu_runs(gpu: str) -> None:
    device = next(each for each in devices() if each["backend"] == gpu)
    report = strict_json(
        succeed("check", "empty-rows", "--device", gpu, "--json", "--seconds", "600")
    )
    assert report["device"] == device
    passed = {run["kernel"] for run in report["runs"] if run["outcome"] == "passed"}
    assert passed == set(device["kernels"])


def test_the_text_describes_the_machine() -> None:
    text = succeed("check", "tile-edge", "merge", "--device", "reference")
    version = succeed("--version").strip()
    assert text.startswith(f"{version} on {platform.system()} {platform.release()}")
    assert devices()[-1]["driver"] in text
    assert "2 passed, 0 failed" in text


def test_what_had_no_time_is_named() -> None:

    text = faulty("slow", "tile-edge", "merge", "--seconds", "1").stdout
    assert "since time ran out: merge\n" in text
    assert "1 passed, 0 failed, 0 declined (-) and 1 not run" in text


@pytest.mark.parametrize(
    ("fault", "case", "words"),
    [
        ("imprecise", "window", "out has a relative error of 2.0"),
        ("element", "window", "out[0, 1, 499, 63] is "),
        ("nan", "tile-edge", "out[0, 0, 0, 3] is "),
        ("lse", "tile-edge", "lse[0, 0, 0, 0] is "),
        ("overrun", "tile-edge", "a stray write at byte 16512 of out, which has 16512"),
        ("input", "tile-edge", "a stray write at byte 6 of k"),
        ("workspace", "tile-edge", "a stray write after the workspace"),
        ("unrepeatable", "tile-edge", "a second call differs at byte 0 of out"),
        ("parts", "forward-in-parts", "the call in parts differs"),
        ("gradient", "backward", "dk has a relative error"),
        ("append", "append", "v[0, 0, 199, "),
        ("warning", "tile-edge", "warning: the kernel is off"),
    ],
)
def test_a_fault_is_noticed(fault: str, case: str, words: str) -> None:
    process = faulty(fault, case)
    assert_fails(process, 1, "the check failed")
    assert "FAILED" in process.stdout
    assert words in process.stdout


def test_without_a_fault_the_same_program_passes() -> None:
    assert faulty("none", "window", "append").returncode == 0


def test_json_has_the_log_and_the_reason() -> None:
    process = faulty("warning", "tile-edge", "--json")
    assert process.returncode == 1
    (run,) = strict_json(process.stdout)["runs"]
    assert (run["outcome"], run["log"][0]) == ("failed", "warning: the kernel is off")
    assert "warning" in run["reason"]


def test_a_lost_device_ends_the_check() -> None:
    process = faulty("lost", "tile-edge", "merge")
    assert process.returncode == 1
    assert "the driver gave up" in process.stdout
    assert "since the device was lost: merge" in process.stdout


def test_a_crash_shows_where_it_was() -> None:
    process = faulty("crash", "tile-edge")
    assert process.stdout.split()[-3:] == ["tile-edge", "prefill", devices()[-1]["kernels"][0]]


def test_bad_requests() -> None:
    assert_fails(omniattn("check", "everything"), 2, "'everything'", "--list")
    assert_fails(omniattn("check", "--seconds", "0"), 2, "--seconds")
    assert_fails(omniattn("check", "--device", "reference", "--kernel", "mma"), 2, "'mma'")
    assert_fails(omniattn("check", "many-sequences", "--device", "reference"), 1, "nothing")
    absent = omniattn("check", "--device", "vulkan:63", "--json")
    assert absent.returncode == 1
    assert strict_json(absent.stdout)["device"] is None
