#!/usr/bin/env python3
"""Time omniattn's kernels and their peers in alternation, and print the ratios.

Each contender's figure is its best median over the rounds. Exits with 1 if any has none.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from contenders import (
    GGML_PEERS,
    TORCH_PEERS,
    Contender,
    Ggml,
    Omniattn,
    Result,
    Torch,
    TorchWorker,
    Workload,
)

JSON_FORMAT = 1
# ggml now and then runs a whole workload three times slower, so a smaller gap proves nothing.
OUTCLASSED_FACTOR = 3.5
DENSE_AND_CAUSAL = ["dense-d128", "causal-d128", "dense-d64", "dense-d256", "causal-gqa-8k"]
INFERENCE = [
    *(f"decode-b1-32k{form}" for form in ("", "-q8_0", "-q4_0", "-e4m3", "-paged")),
    *("decode-b32-4k", "decode-b32-4k-paged", "decode-uniform", "decode-skewed"),
    *("latent-h16", "latent-h128", "mixed"),
    *("causal-gqa-8k", "causal-gqa-8k-paged"),
]
BACKWARD = [
    f"{name}-backward"
    for name in ("dense-d128", "causal-d128", "dense-d64", "causal-gqa-8k", "window", "documents")
]
DEFAULT_WORKLOADS = {
    "cuda/hopper": [*DENSE_AND_CAUSAL, "append", "window", "documents", *BACKWARD],
    "vulkan/matrix": [
        *("dense-d128", "dense-d64", "causal-d128", "causal-gqa-8k", "window"),
        *("dense-d128-backward", "causal-d128-backward"),
    ],
    "vulkan/portable": ["dense-d64", "causal-d128"],
    "cuda": INFERENCE,
    "vulkan": INFERENCE,
}


@dataclass
class Pairing:
    """One of our kernels against the fastest of some peers."""

    kernel: str
    peers: list[str]
    workload: Workload


@dataclass
class Entry:
    """One contender's results on one workload, a round each."""

    workload: Workload
    rounds: list[Result] = field(default_factory=list)

    def failed(self) -> bool:
        return any(result["status"] != "ok" for result in self.rounds)

    def best(self) -> Result | None:
        """A kernel that was wrong once has no figure, whatever it did in other rounds."""
        if any(result["status"] == "wrong" for result in self.rounds):
            return None
        timed = [result for result in self.rounds if result["status"] == "ok"]
        return min(timed, key=lambda result: result["seconds"], default=None)


# By contender, then by workload.
Entries = dict[str, dict[str, Entry]]


def device_and_kernel(kernel: str) -> str:
    """'vulkan:1/matrix/tile_q=64' gives 'vulkan/matrix'."""
    device, *rest = kernel.split("/")
    return "/".join([device.split(":")[0], *rest[:1]])


def default_peers(kernel: str, workload: Workload) -> list[str]:
    """None where no peer's program can take the workload."""
    dtypes = {workload["k_dtype"], workload["v_dtype"]}
    if not workload["contiguous"] or workload["gradients"] not in ([], ["dq", "dk", "dv"]):
        return []
    is_vulkan = kernel.startswith("vulkan")
    if is_vulkan and not workload["gradients"]:
        if workload["alibi"] or not dtypes <= {"f16", "q8_0", "q4_0"}:
            return []
        is_portable = device_and_kernel(kernel) == "vulkan/portable"
        return ["ggml-scalar"] if is_portable else list(GGML_PEERS)
    if workload["latent"] or dtypes != {"f16"}:
        return []
    square_causal = workload["mask"] == "causal" and workload["q_len"] == workload["kv_len"]
    modified = workload["softcap"] or workload["alibi"]
    plain = not modified and (square_causal or workload["mask"] == "none")
    if not plain:
        return ["flex"]
    return ["fa2" if is_vulkan else "cudnn"]


def list_workloads(omniattn: str, names: Sequence[str]) -> list[Workload]:
    command = [omniattn, "bench", "--list", "--json", *names]
    listing = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return list(json.loads(listing)["workloads"])


def choose_pairings(options: argparse.Namespace) -> list[Pairing]:
    pairings = []
    for kernel in options.kernel or DEFAULT_WORKLOADS:
        defaults = DEFAULT_WORKLOADS.get(device_and_kernel(kernel), DENSE_AND_CAUSAL)
        for workload in list_workloads(options.omniattn, options.workloads or defaults):
            peers = [] if options.no_peers else options.peer or default_peers(kernel, workload)
            pairings.append(Pairing(kernel, peers, workload))
    return pairings


def empty_entries(pairings: Sequence[Pairing]) -> Entries:
    entries: Entries = {}
    for pairing in pairings:
        for name in (pairing.kernel, *pairing.peers):
            entries.setdefault(name, {})[pairing.workload["name"]] = Entry(pairing.workload)
    return entries


def make_contender(name: str, options: argparse.Namespace, worker: TorchWorker) -> Contender:
    if name in TORCH_PEERS:
        return Torch(worker, name)
    if name in GGML_PEERS:
        return Ggml(options.ggml, name, options.timeout)
    return Omniattn(options.omniattn, name, options.timeout, options.lock, options.max_shared_bytes)


def run_turn(label: str, contender: Contender, entries: Sequence[Entry]) -> None:
    """Figures go to standard error at once, so that an interrupted comparison leaves them."""
    started = time.monotonic()
    results = contender.measure([entry.workload for entry in entries])
    figures = []
    for entry, result in zip(entries, results, strict=True):
        entry.rounds.append(result)
        figure = f"{result['seconds'] * 1e6:.1f}" if result["status"] == "ok" else result["status"]
        figures.append(f"{result['workload']} {figure}")
    print(f"{label} ({time.monotonic() - started:.0f} s), us:", *figures, file=sys.stderr)


def best_seconds(names: Sequence[str], workload: str, entries: Entries) -> dict[str, float]:
    return {name: best["seconds"] for name in names if (best := entries[name][workload].best())}


def still_competing(pairings: Sequence[Pairing], entries: Entries) -> dict[str, list[Entry]]:
    """Leaves out what has failed, and peers too slow to become the fastest of any pairing."""
    wanted = set()
    for pairing in pairings:
        workload = pairing.workload["name"]
        seconds = best_seconds(pairing.peers, workload, entries)
        limit = OUTCLASSED_FACTOR * min(seconds.values(), default=0)
        names = [pairing.kernel, *(peer for peer in pairing.peers if seconds.get(peer, 0) <= limit)]
        wanted |= {(name, workload) for name in names if not entries[name][workload].failed()}
    return {
        name: [entry for workload, entry in by_workload.items() if (name, workload) in wanted]
        for name, by_workload in entries.items()
    }


def compile_peers(worker: TorchWorker, entries: Entries) -> None:
    """Compiling holds up the timing of other comparisons, so all of them do it first."""
    for name in TORCH_PEERS:
        for entry in entries.get(name, {}).values():
            worker.measure(name, entry.workload, timed=False)


def run_rounds(pairings: Sequence[Pairing], entries: Entries, options: argparse.Namespace) -> None:
    worker = TorchWorker(options.timeout, options.lock)
    if any(name in TORCH_PEERS for name in entries):
        worker.start()  # it imports while the first contender runs
    deadline = time.monotonic() + options.budget
    try:
        if options.lock:
            compile_peers(worker, entries)
        for number in range(1, options.rounds + 1):
            if number > 1 and time.monotonic() > deadline:
                print(f"--budget is spent: no round {number}", file=sys.stderr)
                break
            for name, pending in still_competing(pairings, entries).items():
                if pending:
                    contender = make_contender(name, options, worker)
                    run_turn(f"round {number}, {name}", contender, pending)
    except KeyboardInterrupt:
        print("interrupted: reporting the rounds so far", file=sys.stderr)
    finally:
        worker.stop()


def summarise(name: str, entry: Entry) -> dict[str, Any]:
    summary: dict[str, Any] = {"contender": name, "workload": entry.workload["name"]}
    summary["round_seconds"] = [result.get("seconds") for result in entry.rounds]
    if best := entry.best():
        summary |= best
        summary["tflops"] = entry.workload["flops"] / best["seconds"] / 1e12
        summary["kv_gbps"] = entry.workload["kv_bytes"] / best["seconds"] / 1e9
    if entry.failed() or not entry.rounds:
        last = entry.rounds[-1] if entry.rounds else {"status": "failed", "message": "not run"}
        summary |= {"status": last["status"], "message": last["message"]}
    return summary


def ratio_of(pairing: Pairing, entries: Entries) -> dict[str, Any]:
    workload = pairing.workload["name"]
    seconds = best_seconds([pairing.kernel, *pairing.peers], workload, entries)
    timed_peers = [peer for peer in pairing.peers if peer in seconds]
    peer = min(timed_peers, key=seconds.__getitem__, default=None)
    ours = seconds.get(pairing.kernel)
    return {
        "kernel": pairing.kernel,
        "workload": workload,
        "peer": peer,
        "peers_without_time": [name for name in pairing.peers if name not in seconds],
        "speedup": seconds[peer] / ours if peer and ours else None,
    }


def cost_of(pairing: Pairing, entries: Entries) -> dict[str, Any] | None:
    """A kernel's time on a workload over its time on the baseline, if it was given both."""
    own = entries[pairing.kernel]
    workload, baseline = pairing.workload["name"], pairing.workload["baseline"]
    if baseline not in own:
        return None
    best, base = own[workload].best(), own[baseline].best()
    return {
        "kernel": pairing.kernel,
        "workload": workload,
        "baseline": baseline,
        "time_ratio": best["seconds"] / base["seconds"] if best and base else None,
    }


def build_report(pairings: Sequence[Pairing], entries: Entries) -> dict[str, Any]:
    return {
        "format": JSON_FORMAT,
        "figures": [
            summarise(name, entry)
            for name, by_workload in entries.items()
            for entry in by_workload.values()
        ],
        "ratios": [ratio_of(pairing, entries) for pairing in pairings if pairing.peers],
        "costs": [cost for pairing in pairings if (cost := cost_of(pairing, entries))],
    }


def print_table(heading: Sequence[str], body: Iterable[Sequence[str]]) -> None:
    rows = [heading, *body]
    if len(rows) == 1:
        return
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def figure_row(figure: dict[str, Any]) -> list[str]:
    cells = ["-", "-", "-"]
    if "seconds" in figure:
        cells = [f"{figure['seconds'] * 1e6:.1f}", f"{figure['tflops']:.4g}"]
        cells.append(f"{figure['kv_gbps']:.4g}")
    note = figure.get("settings", "")
    if figure["status"] != "ok":
        note = " ".join(f"{figure['status']}: {figure['message']}".split())
    return [figure["contender"], figure["workload"], *cells, note]


def ratio_row(ratio: dict[str, Any]) -> list[str]:
    speedup = f"{ratio['speedup']:.3f}x" if ratio["speedup"] else "-"
    missing = ", ".join(ratio["peers_without_time"])
    note = f"no time for {missing}" if missing else ""
    return [ratio["kernel"], ratio["workload"], speedup, ratio["peer"] or "-", note]


def cost_row(cost: dict[str, Any]) -> list[str]:
    ratio = f"{cost['time_ratio']:.3f}x" if cost["time_ratio"] else "-"
    return [cost["kernel"], cost["workload"], ratio, cost["baseline"]]


def print_report(report: dict[str, Any]) -> None:
    devices = {each["contender"]: each["device"] for each in report["figures"] if "device" in each}
    for name, device in devices.items():
        versions = [f"{key} {device[key]}" for key in ("torch", "cudnn", "ggml") if key in device]
        print(f"{name}: {device['name']},", device.get("driver") or ", ".join(versions))
    print_table(
        ["contender", "workload", "us", "TFLOP/s", "KV GB/s", ""],
        map(figure_row, report["figures"]),
    )
    print_table(["kernel", "workload", "speed-up", "over", ""], map(ratio_row, report["ratios"]))
    print_table(["kernel", "workload", "time", "of that on"], map(cost_row, report["costs"]))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help="names or shapes, as `omniattn bench` takes them")
    add(
        "--kernel",
        action="append",
        metavar="DEVICE[/KERNEL[/SETTINGS]]",
        help=f"repeatable; by default {', '.join(DEFAULT_WORKLOADS)}",
    )
    add(
        "--peer",
        action="append",
        choices=[*TORCH_PEERS, *GGML_PEERS],
        help="repeatable; by default those that suit the kernel and the workload",
    )
    add("--no-peers", action="store_true", help="time only omniattn's kernels")
    add("--max-shared-bytes", type=int, default=0, metavar="N", help="for omniattn's kernels")
    add("--rounds", type=int, default=3)
    add("--budget", type=float, default=float("inf"), help="seconds after which no round starts")
    add("--timeout", type=float, default=120, help="seconds to wait for one process")
    add("--lock", metavar="FILE", help="take turns with other comparisons that have this file")
    add("--omniattn", default="omniattn", metavar="PROGRAM")
    add("--ggml", default="omniattn-ggml-peer", metavar="PROGRAM")
    add("--json", type=Path, metavar="FILE", help="also write the report here")
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}, and must be at least 1")
    try:
        pairings = choose_pairings(options)
    except (OSError, subprocess.CalledProcessError) as error:
        parser.error(f"cannot list the workloads: {error}")
    entries = empty_entries(pairings)
    if options.lock and any(name in GGML_PEERS for name in entries):
        parser.error("--lock is given, but ggml's peers do not take turns")
    run_rounds(pairings, entries, options)
    report = build_report(pairings, entries)
    print_report(report)
    if options.json:
        options.json.write_text(json.dumps(report, indent=2) + "\n")
    return int(any(figure["status"] != "ok" for figure in report["figures"]))


if __name__ == "__main__":
    sys.exit(main())
