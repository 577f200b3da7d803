#!/usr/bin/env python3
"""Check `omniattn tune` against an exhaustive timing of a grid, which shares no code with it.

`omniattn bench` times every combination of the grid. Its fastest few, the default and the tuner's
choice then meet in rounds, in changing order. Exits with 1 if the choice or the default is further
from the best than its limit, and with 2 if the check could not be made.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contenders import Result, flag
from results import write_whole
from tables import print_table

# A kernel and all its settings.
Choice = tuple[str, str]

MOST_SETTINGS_A_PROCESS = 200


class CheckError(Exception):
    pass


@dataclass
class Runner:
    """All its processes share one lock, so they compile at once and time in turn."""

    program: str
    flags: list[str]

    def run(self, command: str, *arguments: str) -> list[Result]:
        line = [self.program, command, "--json", *self.flags, *arguments]
        process = subprocess.run(
            line, capture_output=True, text=True, errors="replace", check=False
        )
        try:
            return list(json.loads(process.stdout)["results"])
        except ValueError:
            raise CheckError(f"omniattn {command}: {process.stderr.strip()[-400:]}") from None

    def bench(self, workloads: Sequence[str], kernel: str, settings: Sequence[str]) -> list[Result]:
        flags = [f"--settings={each}" for each in settings]
        return self.run("bench", *workloads, f"--kernel={kernel}", *flags)


def expand_grids(grids: Sequence[Sequence[str]]) -> list[str]:
    combinations: list[str] = []
    for grid in grids:
        axes = []
        for axis in grid:
            name, _, values = axis.partition("=")
            if not name or not all(values.split(",")):
                raise CheckError(f"--grid {axis}: expected NAME=VALUE[,VALUE]...")
            axes.append([f"{name}={value}" for value in values.split(",")])
        combinations += map(",".join, itertools.product(*axes))
    return list(dict.fromkeys(combinations))


def choice_of(result: Result) -> Choice:
    if result["status"] != "ok":
        raise CheckError(f"{result['workload']}: {result['status']}: {result['message']}")
    is_decode = result["kernel"] == "decode"
    return result["decode_base"] if is_decode else result["kernel"], result["settings"]


def time_grid(runner: Runner, options: argparse.Namespace) -> list[Result]:
    settings = expand_grids(options.grid)
    count = max(min(options.processes, len(settings)), -(-len(settings) // MOST_SETTINGS_A_PROCESS))
    with ThreadPoolExecutor(options.processes) as pool:
        shares = pool.map(
            lambda first: runner.bench(options.workloads, options.kernel, settings[first::count]),
            range(count),
        )
        return list(itertools.chain.from_iterable(shares))


def play_off(
    runner: Runner, workload: str, choices: list[Choice], rounds: int
) -> dict[Choice, float]:
    """Each one's median over the rounds. The least of many noisy times would flatter the grid."""
    seconds: dict[Choice, list[float]] = {choice: [] for choice in choices}
    for kernel in dict.fromkeys(kernel for kernel, _ in choices):
        own = [settings for name, settings in choices if name == kernel]
        order = [own[(turn + i) % len(own)] for turn in range(rounds) for i in range(len(own))]
        for first in range(0, len(order), MOST_SETTINGS_A_PROCESS):
            part = order[first : first + MOST_SETTINGS_A_PROCESS]
            for settings, result in zip(part, runner.bench([workload], kernel, part), strict=False):
                choice_of(result)
                seconds[kernel, settings].append(result["seconds"])
    return {choice: statistics.median(times) for choice, times in seconds.items()}


def judge(
    runner: Runner, grid: Sequence[Result], tuning: Result, options: argparse.Namespace
) -> dict[str, Any]:
    workload = tuning["workload"]
    own = [result for result in grid if result["workload"] == workload]
    timed = sorted((r for r in own if r["status"] == "ok"), key=lambda result: result["seconds"])
    if tuning["status"] != "ok":
        raise CheckError(f"{workload}: the tuner failed: {tuning['message']}")
    if not timed:
        raise CheckError(f"{workload}: none of the grid has a time: {own[0]['message']}")
    named = {key: (tuning[key]["kernel"], tuning[key]["settings"]) for key in ("default", "tuned")}
    finalists = list(dict.fromkeys(map(choice_of, timed)))[: options.finalists]
    seconds = play_off(
        runner, workload, list(dict.fromkeys([*named.values(), *finalists])), options.rounds
    )
    named["best"] = min(seconds, key=seconds.__getitem__)
    verdict: dict[str, Any] = {"workload": workload}
    for key, choice in named.items():
        verdict[key] = {"kernel": choice[0], "settings": choice[1], "seconds": seconds[choice]}
        verdict[key]["excess"] = seconds[choice] / seconds[named["best"]] - 1
    verdict["tuned"]["passed"] = verdict["tuned"]["excess"] <= options.tuned_limit
    verdict["default"]["passed"] = verdict["default"]["excess"] <= options.default_limit
    faults = [result for result in own if result["status"] in ("wrong", "failed")]
    return verdict | {
        "grid_timed": len(timed),
        "grid_faults": faults,
        "grid": own,
        "tuning": tuning,
    }


def check(options: argparse.Namespace, folder: Path) -> list[dict[str, Any]]:
    flags = [*flag("--device", options.device), f"--lock={options.lock or folder / 'lock'}"]
    flags += [*flag("--mask", options.mask), *flag("--mask-file", options.mask_file)]
    flags += [f"--tensor={each}" for each in options.tensor]
    flags += [f"--scalar={each}" for each in options.scalar]
    runner = Runner(options.omniattn, flags)
    grid = time_grid(runner, options)
    print(f"the grid gave {len(grid)} results", file=sys.stderr)
    tunings = runner.run("tune", *options.workloads, f"--budget={options.budget}")
    print(f"{len(tunings)} workloads are tuned", file=sys.stderr)
    if len(tunings) < len(options.workloads):
        raise CheckError(f"the tuner stopped: {tunings[-1].get('message')}")
    with ThreadPoolExecutor(options.processes) as pool:
        return list(pool.map(lambda tuning: judge(runner, grid, tuning, options), tunings))


def print_verdicts(verdicts: Sequence[dict[str, Any]]) -> None:
    rows = []
    for verdict in verdicts:
        tuning = verdict["tuning"]
        print(
            f"{verdict['workload']}: {verdict['grid_timed']} of the grid were timed; the tuner "
            f"timed {tuning['timed']} and left {tuning['untried']} untried"
        )
        for fault in verdict["grid_faults"]:
            print(f"  {fault['status']}: {fault['settings']}: {fault['message']}")
        for key in ("best", "tuned", "default"):
            own = verdict[key]
            mark = {True: "met", False: "NOT MET", None: ""}[own.get("passed")]
            times = [f"{own['seconds'] * 1e6:.1f}", f"{own['excess']:+.1%}"]
            rows.append([verdict["workload"], key, *times, mark, own["kernel"], own["settings"]])
    print_table(["workload", "", "us", "over best", "limit", "kernel", "settings"], rows)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="+", help="names or shapes, as `omniattn bench` takes them")
    add("--kernel", required=True, help="whose settings the grid has")
    add(
        "--grid",
        required=True,
        action="append",
        nargs="+",
        metavar="NAME=A,B",
        help="every combination of these is timed; repeatable",
    )
    add("--device", help="by default the best GPU")
    add("--mask", metavar="EXPR")
    add("--mask-file", metavar="FILE")
    add("--tensor", action="append", default=[], metavar="NAME=FILE")
    add("--scalar", action="append", default=[], metavar="NAME=X")
    add("--budget", type=float, default=30, help="the tuner's seconds for each workload")
    add("--tuned-limit", type=float, default=0.03, metavar="SHARE")
    add("--default-limit", type=float, default=0.10, metavar="SHARE")
    add("--finalists", type=int, default=3, help="how many of the grid's fastest are timed again")
    add("--rounds", type=int, default=5)
    add("--processes", type=int, default=min(os.cpu_count() or 1, 16), help="that compile at once")
    add("--lock", metavar="FILE", help="take turns with other programs that have this file")
    add("--omniattn", default="omniattn", metavar="PROGRAM")
    add("--json", type=Path, metavar="FILE", help="also write every time here")
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    for name in ("finalists", "rounds", "processes", "budget"):
        if not getattr(options, name) > 0:
            parser.error(f"--{name} must be positive")
    try:
        with tempfile.TemporaryDirectory() as folder:
            verdicts = check(options, Path(folder))
        print_verdicts(verdicts)
        if options.json:
            write_whole(
                options.json, json.dumps({"format": 1, "results": verdicts}, indent=1) + "\n"
            )
    except (CheckError, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    return int(not all(each[key]["passed"] for each in verdicts for key in ("tuned", "default")))


if __name__ == "__main__":
    sys.exit(main())
