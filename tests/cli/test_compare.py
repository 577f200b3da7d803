"""The scripts of bench/, on tiny shapes and with mock peers."""

import importlib
import json
import math
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path
from types import ModuleType

import pytest
from harness import BOUNDS, Process, assert_fails, devices, strict_json

BENCH = Path(__file__).parents[2] / "bench"
VERSION_1 = Path(__file__).parents[1] / "data" / "comparison-v1.json"
TINY = "1,2,1,20,40,32"


def script(name: str, *arguments: object, folder: Path) -> Process:
    command = [sys.executable, "-B", str(BENCH / f"{name}.py"), *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)


def mock_program(path: Path, text: str) -> Path:
    path.write_text(text)
    path.chmod(0o755)
    return path


def texts_of(svg: Path) -> list[str]:
    return [each.text for each in ET.parse(svg).iter("{http://www.w3.org/2000/svg}text")]


@pytest.fixture
def compare(monkeypatch: pytest.MonkeyPatch) -> ModuleType:
    monkeypatch.syspath_prepend(BENCH)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return importlib.import_module("compare")


# Its KHR path crashes at once. The others print one result and then crash.
MOCK_GGML = """#!/bin/sh
seconds=0.002
[ -n "$GGML_VK_DISABLE_COOPMAT2" ] && seconds=
[ -n "$GGML_VK_DISABLE_COOPMAT" ] && seconds=0.1
first=$([ -n "$CUDA_CACHE_DISABLE" ] && echo 9 || echo 1)
echo '{"device": {"name": "mock"}, "results": ['
[ -n "$seconds" ] && echo '{"workload": "'"$1"'", "status": "ok", "seconds": '$seconds', \
"first_result_seconds": '$first'},'
echo 'out of luck <&>' >&2
exit 3
"""


def test_results_are_kept_beside_failing_peers(tmp_path: Path) -> None:
    peers = [f"--peer=ggml-{path}" for path in ("coopmat2", "khr", "scalar")]
    flags = ["--kernel=reference", *peers, f"--ggml={mock_program(tmp_path / 'ggml', MOCK_GGML)}"]
    flags += ["--json=report.json", "--svg=chart.svg", "--cold", "--no-ceilings"]
    process = script("compare", TINY, f"{TINY},causal", *flags, folder=tmp_path)
    assert process.returncode == 1
    assert "out of luck" in process.stdout
    assert "matrix not measured" in process.stdout
    assert "failed: exit status 3: out of luck <&>" in texts_of(tmp_path / "chart.svg")

    report = strict_json((tmp_path / "report.json").read_text())
    figures = {each["contender"]: each for each in report["figures"] if each["workload"] == TINY}
    rounds = {name: len(figure["round_seconds"]) for name, figure in figures.items()}
    assert rounds == {"reference": 3, "ggml-coopmat2": 3, "ggml-khr": 1, "ggml-scalar": 1}
    assert figures["ggml-coopmat2"]["first_result_seconds"] == 9
    timed, untimed = report["ratios"]
    assert (timed["peer"], timed["peers_without_time"]) == ("ggml-coopmat2", ["ggml-khr"])
    ours = figures["reference"]["round_seconds"]
    assert timed["speedup"] == pytest.approx(0.002 / min(ours))
    assert figures["reference"]["spread"] >= max(ours) / min(ours) - 1 - 1e-9
    assert timed["same_device"] is False
    assert untimed["speedup"] is None


# It fails unless it has a lock, and takes as many seconds as its workload has rows.
MOCK_LOCKED_GGML = """#!/bin/sh
case "$1" in --lock=*) shift ;; *) exit 3 ;; esac
for name; do
    echo '{"workload": "'$name'", "status": "ok", "seconds": '$(echo $name | cut -d, -f4)'}'
done
"""


def test_jobs_make_one_report_with_its_means(tmp_path: Path) -> None:
    rows = [20, 30, 40]
    flags = ["--kernel=reference", "--peer=ggml-khr", "--jobs=2", "--rounds=2", "--no-ceilings"]
    flags += [f"--ggml={mock_program(tmp_path / 'ggml', MOCK_LOCKED_GGML)}", "--json=report.json"]
    process = script("compare", *(f"1,2,1,{n},40,32" for n in rows), *flags, folder=tmp_path)
    assert process.returncode == 0, process.stderr
    report = strict_json((tmp_path / "report.json").read_text())
    assert [len(figure["round_seconds"]) for figure in report["figures"]] == [2] * 6
    ours = [figure["seconds"] for figure in report["figures"] if not figure["peer"]]
    speedups = [theirs / own for theirs, own in zip(rows, ours, strict=True)]
    (mean,) = report["means"]
    assert mean["speedup"] == pytest.approx(math.prod(speedups) ** (1 / 3))
    assert (mean["least_speedup"], mean["timed"]) == (min(speedups), 3)
    assert f"{mean['speedup']:.3f}x" in process.stdout

    for ratio, speedup in zip(report["ratios"], [0.5, None, 8], strict=True):
        ratio["speedup"] = speedup
    (tmp_path / "report.json").write_text(json.dumps(report))
    lines = script("summary", "report.json", folder=tmp_path).stdout.splitlines()
    assert lines[4].endswith("| ggml-khr | 20,000,000 | **0.50** |")
    assert lines[7] == "| Geometric mean of 2 |  |  |  |  |  | 2.00 |"
    report["ratios"][0]["kernel"] = "another"
    (tmp_path / "report.json").write_text(json.dumps(report))
    assert_fails(script("summary", "report.json", folder=tmp_path), 2, "ratios[0].kernel")


def test_the_standard_comparison_has_the_backends_that_have_a_gpu(
    compare: ModuleType, monkeypatch: pytest.MonkeyPatch
) -> None:
    pairings = importlib.import_module("pairings")
    ask = pairings.ask_omniattn
    found = [{"backend": "cuda", "software": False}, {"backend": "vulkan", "software": True}]
    monkeypatch.setattr(pairings, "absent_peers", lambda *_: {})
    monkeypatch.setattr(
        pairings, "ask_omniattn", lambda s, *a: {"devices": found} if "devices" in a else ask(s, *a)
    )
    options = compare.make_parser().parse_args(["--standard"])
    chosen = compare.choose_pairings(options)
    assert {each.kernel for each in chosen} == {"cuda"}
    assert not any(pairings.torch_limit(each.peers[0], each.workload) for each in chosen)
    found[1]["software"] = False
    assert len({each.group for each in compare.choose_pairings(options)}) == len(pairings.GROUPS)


def test_every_kernel_runs_beside_the_measured_ceilings(tmp_path: Path) -> None:
    first = devices()[0]
    if first["backend"] != "vulkan" or not first["software"]:
        pytest.skip("a machine with a GPU would time all its kernels and peers")
    flags = ["--mask=kv <= q || kv > 30", "--rounds=1", "--ggml=absent", "--json=report.json"]
    process = script("compare", TINY, *flags, "--svg=chart.svg", folder=tmp_path)
    assert process.returncode == 0, process.stderr
    report = strict_json((tmp_path / "report.json").read_text())
    kernels = [f"vulkan:0/{name}" for name in first["kernels"] if name != "decode"]
    assert [figure["contender"] for figure in report["figures"]] == kernels
    assert "no program absent" in report["absent_peers"]["ggml-khr"]
    assert report["workloads"][0]["flops"] == 4 * 32 * 2 * (210 + 20 * 9)
    (ceiling,) = report["ceilings"]
    assert ceiling["read_gbps"] > 0
    assert (ceiling["matrix_tflops"] is not None) == ("matrix" in first["kernels"])
    for figure in report["figures"]:
        assert 0 < figure["out_error"] <= BOUNDS["f16"]
        assert figure["first_result_seconds"] > figure["plan_seconds"]
        if ceiling["matrix_tflops"]:
            assert figure["ceiling_share"] == figure["tflops"] / ceiling["matrix_tflops"]
    assert set(kernels) <= set(texts_of(tmp_path / "chart.svg"))
    assert script("regressions", "report.json", "report.json", folder=tmp_path).returncode == 0


def test_a_peer_that_cannot_express_a_workload_says_so(tmp_path: Path) -> None:
    flags = ["--kernel=reference", "--peer=cudnn", "--peer=fa2", "--rounds=1", "--no-ceilings"]
    workloads = [f"{TINY},sparse=4,backward", f"{TINY},page=4"]
    process = script("compare", *workloads, *flags, folder=tmp_path)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("refused: PyTorch gives this peer no block mask") == 2
    assert process.stdout.count("refused: this peer takes no paged") == 2


def test_only_cudnn_takes_a_block_mask_in_strips(compare: ModuleType) -> None:
    options = compare.make_parser().parse_args(["sparse-128k", "--kernel=cuda", "--no-peers"])
    (pairing,) = compare.choose_pairings(options)
    limit = importlib.import_module("contenders").torch_limit
    assert limit("cudnn", pairing.workload) is None
    assert limit("fa2", pairing.workload) == "PyTorch gives this peer no block mask"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("dense-d129", "no such workload"),
        ("--mask=true", "needs a workload"),
        (f"{TINY} --json=missing/report.json", "cannot be written"),
        (f"{TINY} --json=same --svg=same", "same file"),
        (f"{TINY} --cache=missing", "--cache missing"),
        (f"{TINY} --jobs=0", "--jobs is 0"),
        ("--standard", "its own workloads"),
        (f"{TINY} --omniattn=absent", "--omniattn absent"),
    ],
)
def test_bad_requests(flags: str, cause: str, tmp_path: Path) -> None:
    assert_fails(script("compare", "--kernel=reference", *flags.split(), folder=tmp_path), 2, cause)


def test_kernels_meet_their_usual_peers(
    compare: ModuleType, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("pairings.absent_peers", lambda *_: {"ggml-khr": "mock"})
    workloads = ["causal-d128-backward", "window-backward", "ggml-interface", "sparse-128k"]
    options = compare.make_parser().parse_args([*workloads, "--kernel=cuda", "--kernel=vulkan"])
    assert [" ".join(pairing.peers) for pairing in compare.choose_pairings(options)] == [
        *("cudnn", "cudnn flex", "cudnn", "cudnn flex"),
        *("fa2", "fa2 flex", "ggml-coopmat2 ggml-scalar", "ggml-coopmat2 ggml-scalar"),
    ]


def test_costs_and_shares_of_the_right_ceiling(compare: ModuleType) -> None:
    seconds = {"decode-b1-32k": 4, "decode-b1-32k-q8_0": 3, "decode-b1-32k,window=8": 5}
    seconds |= {"latent-h128": 7, "vision": 1, "vision,dtype=f32": 2}
    options = compare.make_parser().parse_args([*seconds, "--kernel=cuda", "--no-peers"])
    pairings = compare.choose_pairings(options)
    entries = compare.empty_entries(pairings)
    for name, entry in entries["cuda"].items():
        entry.rounds.append({"status": "ok", "seconds": seconds[name], "device": {"name": "a"}})
    probes = [
        {"probe": "torch", "device": "a", "matrix_tflops": 0.1, "read_gbps": 1},
        {"probe": "vulkan:0", "device": "a", "matrix_tflops": None, "read_gbps": 2},
        {"probe": "vulkan:1", "device": "b", "matrix_tflops": 9, "read_gbps": 9},
        {"probe": "vulkan:2", "message": "failed"},
    ]
    report = compare.build_report(pairings, entries, probes, {})
    assert [cost["time_ratio"] for cost in report["costs"]] == [0.75, 1.25, 2]
    assert [(each["bound"], each["ceiling_share"]) for each in report["figures"]] == [
        ("memory", pytest.approx(8 * 32768 * 512 / 4 / 2e9)),
        ("memory", pytest.approx(8 * 32768 * 272 / 3 / 2e9)),
        ("memory", None),
        ("matrix", pytest.approx(2 * 1088 * 32 * 128 * 4096 / 7 / 1e11)),
        ("matrix", pytest.approx(4 * 64 * 512 * 577**2 / 1e11)),
        ("matrix", None),
    ]
    chart = compare.draw_chart([report])
    assert chart.index("ceiling: 0.1<") < chart.index("GB/s") < chart.index("ceiling: 2<")


def test_version_1_is_drawn(tmp_path: Path) -> None:
    assert script("chart", VERSION_1, "--svg=chart.svg", folder=tmp_path).returncode == 0
    texts = texts_of(tmp_path / "chart.svg")
    for figure in json.loads(VERSION_1.read_text())["figures"]:
        assert figure["contender"] in texts
    assert sum(text.startswith("measured ceiling") for text in texts) == 1
    unknown = script("chart", VERSION_1, "--svg=chart.svg", "--workload=x", folder=tmp_path)
    assert_fails(unknown, 2, "--workload x")


@pytest.mark.parametrize(
    ("is_peer", "slowdown", "changes", "status", "verdict"),
    [
        (False, 0.9, {}, 0, "within the spread"),
        (False, 1.1, {}, 1, "REGRESSION: slower"),
        (False, 1.1, {"spread": 99}, 0, "within the spread"),
        (True, 1.1, {}, 0, "slower"),
        (False, 0, {"out_error": 0.5}, 1, "REGRESSION: error"),
        (False, 0, {"status": "wrong", "message": "NaN"}, 1, "REGRESSION: wrong: NaN"),
        (False, 0, {"contender": "another"}, 0, "only in the new file"),
    ],
)
def test_regressions_against_version_1(
    is_peer: bool, slowdown: float, changes: dict, status: int, verdict: str, tmp_path: Path
) -> None:
    """`slowdown` is a multiple of what is allowed."""
    report = json.loads(VERSION_1.read_text())
    figure = next(f for f in report["figures"] if f["peer"] == is_peer and f["status"] == "ok")
    figure["seconds"] *= 1 + slowdown * max(figure["spread"], 0.02)
    figure |= changes
    (tmp_path / "new.json").write_text(json.dumps(report))
    process = script("regressions", VERSION_1, "new.json", folder=tmp_path)
    assert process.returncode == status, process.stderr
    assert verdict in process.stdout
    assert f"regressions: {status} of" in process.stdout


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": 2}, "format is 2"),
        ({"kind": None}, "kind"),
        ({"figures": []}, "in common"),
        ({"figures": [{"contender": 1}]}, "figures[0].contender"),
        ({"mask": ["--mask=q < kv"]}, "masks differ"),
    ],
)
def test_files_that_cannot_be_compared(changes: dict, cause: str, tmp_path: Path) -> None:
    (tmp_path / "new.json").write_text(json.dumps(json.loads(VERSION_1.read_text()) | changes))
    assert_fails(script("regressions", VERSION_1, "new.json", folder=tmp_path), 2, cause)


# A call takes 100 us, and 1 more for each step of its tile from 8. The default is 1.
MOCK_OMNIATTN = """#!{python}
import json, sys
def result(tile):
    return dict(kernel="k", settings=f"tile={{tile}}", seconds=(100 + abs(tile - 8)) * 1e-6)
tiles = [int(word.split("=")[2]) for word in sys.argv if word.startswith("--settings")]
tuning = dict(default=result(1), tuned=result({choice}), timed=2, untried=0)
tuning["candidates"] = [result(tile) for tile in (1, 2, 7, 16, 32)]
results = [tuning] if sys.argv[1] == "tune" else map(result, tiles)
results = [each | dict(workload="w", status="ok") for each in results]
print(json.dumps(dict(device=dict(name="mock"), results=results)))
"""


@pytest.mark.parametrize(
    ("choice", "grid", "best", "status"),
    [(4, [], 7, 0), (3, [], 7, 1), (4, ["--kernel=k", "--grid", "tile=8,9"], 8, 1)],
)
def test_the_tuner_is_held_to_the_best_of_all(
    choice: int, grid: list[str], best: int, status: int, tmp_path: Path
) -> None:
    text = MOCK_OMNIATTN.format(python=sys.executable, choice=choice)
    flags = [f"--omniattn={mock_program(tmp_path / 'mock', text)}", "--json=check.json"]
    process = script("check_tuner", "w", *flags, *grid, folder=tmp_path)
    assert process.returncode == status, process.stderr
    (verdict,) = json.loads((tmp_path / "check.json").read_text())["results"]
    assert verdict["best"]["settings"] == f"tile={best}"
    assert verdict["tuned"]["excess"] == pytest.approx((best - choice) / (108 - best))
    assert verdict["default"]["excess"] == pytest.approx((best - 1) / (108 - best))


# `stages` is not searched. Tile 4 wins the first call and loses the others; tile 2 gains on all.
MOCK_TUNER = """#!{python}
import json, sys
calls = [word for word in sys.argv[2:] if not word.startswith("--")]
def result(tile, call):
    seconds = {{1: 100, 2: {second}, 4: 50 if call == calls[0] else 103}}[tile]
    settings = f"tile={{tile}},stages=3"
    return dict(workload=call, status="ok", kernel="k", settings=settings, seconds=seconds)
tiles = [word[16:17] for word in sys.argv if word.startswith("--settings")]
defaults = dict(zip(calls, (1, 1, {last_default})))
results = [result(int(tile or defaults[call]), call) for call in calls for tile in tiles]
if sys.argv[1] == "tune":
    tried = [result(tile, calls[0]) for tile in (1, 2, 4)]
    tuning = dict(default=tried[0], tuned=tried[2], candidates=tried, timed=3, speedup=2)
    results = [tried[0] | tuning]
print(json.dumps(dict(device=dict(name="X9", driver="1.0"), results=results)))
"""


@pytest.mark.parametrize(
    ("second", "last_default", "row"),
    [(95, 1, '"tile=2"},'), (99.5, 1, '"tile=1"},'), (99.5, 2, "follow the lengths. */")],
)
def test_a_table_takes_only_what_gains_on_a_whole_class(
    second: float, last_default: int, row: str, tmp_path: Path
) -> None:
    text = MOCK_TUNER.format(python=sys.executable, second=second, last_default=last_default)
    mock = mock_program(tmp_path / "mock", text)
    flags = ["table.inc", "--kernel=k", "--classes=causal-short-d64"]
    assert script("make_table", *flags, f"--omniattn={mock}", folder=tmp_path).returncode == 0
    table = (tmp_path / "table.inc").read_text()
    origin, written = table.splitlines()
    assert origin == "/* Written by bench/make_table.py on X9, 1.0. */"
    assert written.startswith(("{64, OA_CAUSAL, OA_SHORT, ", "/* causal-short-d64"))
    assert written.endswith(row)
    assert_fails(script("make_table", *flags, "--device=reference", folder=tmp_path), 2, "too long")
    assert (tmp_path / "table.inc").read_text() == table
