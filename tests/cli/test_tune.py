"""`omniattn tune`, and the --cache that it shares with `bench` and `run`."""

import signal
import subprocess
import zlib
from pathlib import Path

import pytest
from harness import Folder, assert_fails, normal, omniattn, strict_json, succeed

SHAPE = "1,2,1,40,70,16,dtype=f32"
MASK = ["--mask", "kv < q"]


def test_results_are_reported_and_added_to_the_cache(gpu: str, tmp_path: Path) -> None:
    cache = tmp_path / "cache"
    flags = ["--json", "--device", gpu, f"--cache={cache}", *MASK]
    process = omniattn("tune", SHAPE, "--budget=0.3", *flags)
    assert process.returncode == 0, process.stderr
    (result,) = strict_json(process.stdout)["results"]
    default, tuned = result["default"], result["tuned"]
    assert result["speedup"] == pytest.approx(default["seconds"] / tuned["seconds"])
    assert result["speedup"] >= 1
    assert process.stderr.count(f"s] {SHAPE}, prefill") == result["timed"] + result["rejected"] > 0
    (plain,) = strict_json(succeed("bench", SHAPE, "--json", "--device", gpu, *MASK))["results"]
    (cached,) = strict_json(succeed("bench", SHAPE, *flags))["results"]
    assert (plain["settings"], cached["settings"]) == (default["settings"], tuned["settings"])

    first = cache.read_bytes()
    succeed("tune", "1,2,1,300,70,16,dtype=f32", "--budget=0.001", *flags)
    assert len(cache.read_bytes()) > len(first)
    assert (
        strict_json(succeed("bench", SHAPE, *flags))["results"][0]["settings"] == tuned["settings"]
    )
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_run_finds_what_was_tuned(gpu: str, folder: Folder) -> None:
    cache = folder.path / "cache"
    flags = ["--device", gpu, f"--cache={cache}", *MASK]
    (result,) = strict_json(succeed("tune", SHAPE, "--budget=0.001", "--json", *flags))["results"]
    # The default nearly always wins so short a search, so the file is given another winner.
    settings = result["tuned"]["settings"]
    tile = settings.split(",")[1]
    other = settings.replace(tile, "tile_kv=16" if tile != "tile_kv=16" else "tile_kv=32")
    assert len(other) == len(settings)
    entry = f"{result['tuned']['kernel']}:"
    body = cache.read_bytes()[:-4].replace((entry + settings).encode(), (entry + other).encode())
    cache.write_bytes(body + zlib.crc32(body).to_bytes(4, "little"))

    folder.save(q=normal(1, 2, 40, 16), k=normal(1, 1, 70, 16), v=normal(1, 1, 70, 16))
    folder.compute(*flags)
    assert folder.report["settings"] == other
    assert strict_json(succeed("bench", SHAPE, "--json", *flags))["results"][0]["settings"] == other
    folder.compute(*flags[:-1], "kv < 2")
    assert folder.report["settings"] == settings
    folder.refuse(["--cache=cache", "--out", "cache"], "same file as the input --cache")


def test_candidates_are_listed_with_the_times_of_those_tried(gpu: str, tmp_path: Path) -> None:
    flags = [SHAPE, "--json", "--device", gpu, f"--lock={tmp_path / 'lock'}", *MASK]
    (result,) = strict_json(succeed("tune", *flags, "--budget=0.001", "--candidates"))["results"]
    first, *others = result["candidates"]
    assert first["settings"] == result["default"]["settings"]
    assert first["seconds"] > 0
    assert [each["seconds"] for each in others] == [None] * result["untried"]
    named = [f"--kernel={others[0]['kernel']}", f"--settings={others[0]['settings']}"]
    (timed,) = strict_json(succeed("bench", *flags, *named, "--brief", "--rest"))["results"]
    assert (timed["settings"], timed["runs"]) == (others[0]["settings"], 3)


def test_backward_reports_both_kernels_as_bench_takes_them() -> None:
    flags = [f"{SHAPE},backward", "--json", "--device=reference"]
    (result,) = strict_json(succeed("tune", *flags))["results"]
    (plain,) = strict_json(succeed("bench", *flags))["results"]
    assert result["default"]["settings"] == plain["settings"]


@pytest.mark.parametrize("damage", ["cut", "flipped", "other", "empty"])
def test_a_damaged_cache_is_reported_and_kept(damage: str, folder: Folder) -> None:
    cache = folder.path / "cache"
    flags = [SHAPE, "--device=reference", f"--cache={cache}"]
    succeed("tune", *flags)
    whole = cache.read_bytes()
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    cache.write_bytes(
        {"cut": whole[:-1], "flipped": flipped, "other": b"notes", "empty": b""}[damage]
    )
    before = folder.contents()
    assert_fails(omniattn("tune", *flags), 2, str(cache), "left as it is")
    assert_fails(omniattn("bench", *flags), 2, str(cache))
    folder.refuse(["--cache=cache"], "--cache cache")
    assert folder.contents() == before


def test_an_interrupt_keeps_the_best_so_far(gpu: str, tmp_path: Path) -> None:
    command = ["omniattn", "tune", SHAPE, "--device", gpu, "--budget=200", "--cache=cache", *MASK]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, stdout=pipe, stderr=pipe, text=True) as process:
        next(line for line in process.stderr if "best" in line)
        process.send_signal(signal.SIGINT)
        output, messages = process.communicate(timeout=100)
    assert process.returncode == 1
    assert "interrupted" in messages
    assert "tuned" in output
    assert (tmp_path / "cache").stat().st_size > 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (f"{SHAPE} --budget=0", "positive"),
        (f"{SHAPE} --cache=/", "directory"),
        (f"{SHAPE} --cache=missing/cache", "--cache missing/cache"),
        (f"{SHAPE} --kernel=none", "none"),
        ("dense-d128", "too long"),
    ],
)
def test_bad_requests(flags: str, cause: str) -> None:
    assert_fails(omniattn("tune", "--device=reference", *flags.split()), 2, cause)
