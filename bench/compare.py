#!/usr/bin/env python3
"""Time omniattn's kernels and their peers in alternation, beside each GPU's measured ceilings.

Each contender's figure is its best median over the rounds. Exits with 1 if any is wrong or fails,
or if a kernel that --kernel names is refused.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from ceilings import Probe, run_probes
from chart import draw_chart
from contenders import GGML_PEERS, TORCH_PEERS, Setup, TorchWorker, stop_all
from pairings import Pairing, Selection, UsageError, ask_omniattn, pair, pair_standard
from results import Report, build_report, write_whole
from rounds import Entries, empty_entries, run_cold, run_jobs
from tables import print_report


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help="names or shapes, as `omniattn bench` takes them")
    add("--mask", metavar="EXPR", help="a mask for every workload: true where visible")
    add("--mask-file", metavar="FILE", help="likewise a saved mask, or booleans in a .npy")
    add("--tensor", action="append", default=[], metavar="NAME=FILE", help="for --mask")
    add("--scalar", action="append", default=[], metavar="NAME=X", help="for --mask")
    add(
        "--kernel",
        action="append",
        default=[],
        metavar="DEVICE[/KERNEL[/SETTINGS]]",
        help="repeatable; by default every kernel of every GPU",
    )
    add(
        "--peer",
        action="append",
        default=[],
        choices=[*TORCH_PEERS, *GGML_PEERS],
        help="repeatable; by default all that are installed, or with --kernel its usual ones",
    )
    add("--standard", action="store_true", help="the workloads and peers of docs/performance.md")
    add("--no-peers", action="store_true", help="time only omniattn's kernels")
    add("--no-ceilings", action="store_true", help="do not measure the devices' limits")
    add("--cold", action="store_true", help="time first results in new processes, without caches")
    add("--cache", metavar="FILE", help="use what `omniattn tune` saved here")
    add("--max-shared-bytes", type=int, default=0, metavar="N", help="for omniattn's kernels")
    add("--allow-slow", action="store_true", help="run large workloads on a software device")
    add("--rounds", type=int, default=3)
    add("--budget", type=float, default=float("inf"), help="seconds after which no round starts")
    add("--timeout", type=float, default=Setup.timeout, help="seconds to wait for one process")
    add("--jobs", type=int, default=1, metavar="N", help="workloads that are prepared at once")
    add("--lock", metavar="FILE", help="take turns with other comparisons that have this file")
    add("--omniattn", default=Setup.omniattn, metavar="PROGRAM")
    add("--ggml", default=Setup.ggml, metavar="PROGRAM")
    add("--ceiling", default=Setup.ceiling, metavar="PROGRAM")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--svg", type=Path, metavar="FILE", help="also draw them here")
    return parser


def setup_from(options: argparse.Namespace) -> Setup:
    inputs = [f"--tensor={named}" for named in options.tensor]
    inputs += [f"--scalar={named}" for named in options.scalar]
    shared = {key: value for key, value in vars(options).items() if key in Setup.__annotations__}
    return Setup(**shared, mask_inputs=inputs)


def choose_pairings(options: argparse.Namespace) -> list[Pairing]:
    if options.standard:
        return pair_standard(setup_from(options))
    peers = None if options.no_peers else options.peer
    return pair(setup_from(options), Selection(options.workloads, options.kernel, peers))


def check_options(options: argparse.Namespace) -> None:
    """A file that cannot be written would otherwise be found only after all the timing."""
    for name in ("rounds", "jobs"):
        if getattr(options, name) < 1:
            raise UsageError(f"--{name} is {getattr(options, name)}, and must be at least 1")
    chosen = options.workloads or options.kernel or options.peer or options.no_peers
    if options.standard and (chosen or setup_from(options).mask_flags()):
        raise UsageError("--standard has its own workloads, masks, kernels and peers")
    for name, path in (("--json", options.json), ("--svg", options.svg)):
        if path and (
            path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK)
        ):
            raise UsageError(f"{name} {path}: cannot be written")
    if options.json and options.svg and options.json.resolve() == options.svg.resolve():
        raise UsageError("--json and --svg name the same file")
    if options.cache and not Path(options.cache).is_file():
        raise UsageError(f"--cache {options.cache}: no such file")


def vulkan_devices(setup: Setup, entries: Entries) -> list[str]:
    """Those that have been timed through any interface, since one chip has one ceiling."""
    results = [r for own in entries.values() for entry in own.values() for r in entry.rounds]
    names = {result["device"]["name"] for result in results if result.get("device")}
    devices = ask_omniattn(setup, "devices")["devices"]
    return [each["id"] for each in devices if each["backend"] == "vulkan" and each["name"] in names]


def measure(
    pairings: Sequence[Pairing], entries: Entries, setup: Setup, options: argparse.Namespace
) -> list[Probe]:
    workers = [TorchWorker(setup) for _ in range(options.jobs)]
    probes = []
    try:
        run_jobs(pairings, entries, workers, options.rounds, options.budget)
        if not options.no_ceilings:
            devices = vulkan_devices(setup, entries) if shutil.which(setup.ceiling) else []
            probes = run_probes(devices, next((w for w in workers if w.process), workers[0]))
        stop_all(workers)
        if options.cold:
            run_cold(entries, setup)
    except KeyboardInterrupt:
        print("interrupted: reporting the rounds so far", file=sys.stderr)
    finally:
        stop_all(workers)
    return probes


def has_failed(report: Report, named_kernels: Sequence[str]) -> bool:
    return any(
        figure["contender"] in named_kernels if figure["status"] == "refused" else True
        for figure in report["figures"]
        if figure["status"] != "ok"
    )


def main() -> int:
    parser = make_parser()
    options = parser.parse_intermixed_args()
    setup = setup_from(options)
    try:
        check_options(options)
        pairings = choose_pairings(options)
        version = ask_omniattn(setup, "bench", "--list", "1,1,1,1,1,1")["version"]
    except UsageError as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    started = datetime.now(timezone.utc).isoformat(timespec="seconds")
    about = {
        "version": version,
        "started": started,
        "arguments": sys.argv[1:],
        "mask": setup.mask_flags(),
    }
    entries = empty_entries(pairings)
    with tempfile.TemporaryDirectory() as folder:
        if options.jobs > 1 and not setup.lock:
            setup = replace(setup, lock=str(Path(folder) / "lock"))
        probes = measure(pairings, entries, setup, options)
    report = build_report(pairings, entries, probes, about)
    if options.json:
        write_whole(options.json, json.dumps(report, indent=2) + "\n")
    print_report(report)
    if options.svg:
        write_whole(options.svg, draw_chart([report]))
    return int(has_failed(report, options.kernel))


if __name__ == "__main__":
    sys.exit(main())
