#!/usr/bin/env python3
"""Check `omniattn tune` against an exhaustive timing, which shares with it only a list of settings.

`omniattn bench` times all that the tuner could choose. The fastest few, the default and the tuner's
choice then meet in rounds, in changing order. Exits with 1 if the choice or the default is further
from the best than its limit, and with 2 if the check could not be made.
"""

import argparse
import itertools
import json
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from contenders import Result, flag
from results import write_whole
from sweeps import Choice, Runner, SweepError, add_options, choice_of, named, runner_for
from tables import print_table

NO_SEARCH = 1e-6  # a budget in which the tuner only lists its candidates
STARTED = time.monotonic()


def say(text: str) -> None:
    print(f"[{time.monotonic() - STARTED:5.1f} s] {text}", file=sys.stderr)


def expand_grids(grids: Sequence[Sequence[str]]) -> list[str]:
    combinations: list[str] = []
    for grid in grids:
        axes = []
        for axis in grid:
            name, _, values = axis.partition("=")
            if not name or not all(values.split(",")):
                raise SweepError(f"--grid {axis}: expected NAME=VALUE[,VALUE]...")
            axes.append([f"{name}={value}" for value in values.split(",")])
        combinations += map(",".join, itertools.product(*axes))
    return list(dict.fromkeys(combinations))


def time_all(runner: Runner, options: argparse.Namespace) -> list[Result]:
    """Workloads that have the same candidates share processes, and so what those compile."""
    further = [(options.kernel, settings) for settings in expand_grids(options.grid)]
    groups: dict[tuple[Choice, ...], list[str]] = {}
    with ThreadPoolExecutor(options.processes) as pool:
        for listing in pool.map(lambda each: runner.tune(each, NO_SEARCH), options.workloads):
            choices = dict.fromkeys([*map(named, listing["candidates"]), *further])
            groups.setdefault(tuple(choices), []).append(listing["workload"])
        total = sum(map(len, groups))
        say(f"{total} configurations to compile")
        shares = []
        for own, workloads in groups.items():
            count = max(1, min(len(own), round(options.processes * len(own) / total)))
            shares += [(workloads, own[first::count]) for first in range(count)]
        timings = pool.map(lambda share: runner.bench(*share, "--brief"), shares)
        return list(itertools.chain.from_iterable(timings))


def judge(
    runner: Runner, results: Sequence[Result], tuning: Result, options: argparse.Namespace
) -> dict[str, Any]:
    workload = tuning["workload"]
    own = [result for result in results if result["workload"] == workload]
    timed = sorted((r for r in own if r["status"] == "ok"), key=lambda result: result["seconds"])
    if not timed:
        raise SweepError(f"{workload}: no configuration has a time: {own[0]['message']}")
    roles = {key: named(tuning[key]) for key in ("default", "tuned")}
    finalists = list(dict.fromkeys(map(choice_of, timed)))[: options.finalists]
    players = list(dict.fromkeys([*roles.values(), *finalists]))
    seconds = runner.play_off([workload], players, options.rounds)[workload]
    roles["best"] = min(seconds, key=seconds.__getitem__)
    verdict: dict[str, Any] = {"workload": workload}
    for key, choice in roles.items():
        verdict[key] = {"kernel": choice[0], "settings": choice[1], "seconds": seconds[choice]}
        verdict[key]["excess"] = seconds[choice] / seconds[roles["best"]] - 1
    verdict["tuned"]["passed"] = verdict["tuned"]["excess"] <= options.tuned_limit
    verdict["default"]["passed"] = verdict["default"]["excess"] <= options.default_limit
    say(f"{workload} is judged")
    faults = [result for result in own if result["status"] in ("wrong", "failed")]
    return verdict | {"timed": len(timed), "faults": faults, "all": own, "tuning": tuning}


def check(runner: Runner, options: argparse.Namespace) -> list[dict[str, Any]]:
    """The tuner runs beside the exhaustive timing, and so finds little in a driver's cache."""
    with ThreadPoolExecutor(options.processes) as pool:
        searches = [pool.submit(runner.tune, each, options.budget) for each in options.workloads]
        results = time_all(runner, options)
        say(f"the exhaustive timing gave {len(results)} results")
        tunings = [search.result() for search in searches]
        return list(pool.map(lambda tuning: judge(runner, results, tuning, options), tunings))


def print_verdicts(verdicts: Sequence[dict[str, Any]]) -> None:
    rows = []
    for verdict in verdicts:
        tuning = verdict["tuning"]
        print(
            f"{verdict['workload']}: {verdict['timed']} configurations were timed; the tuner "
            f"timed {tuning['timed']} and left {tuning['untried']} untried"
        )
        for fault in verdict["faults"]:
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
    add_options(parser)
    add(
        "--grid",
        action="append",
        default=[],
        nargs="+",
        metavar="NAME=A,B",
        help="also time every combination of these; repeatable",
    )
    add("--kernel", help="whose settings --grid has")
    add("--mask", metavar="EXPR")
    add("--mask-file", metavar="FILE")
    add("--tensor", action="append", default=[], metavar="NAME=FILE")
    add("--scalar", action="append", default=[], metavar="NAME=X")
    add("--tuned-limit", type=float, default=0.03, metavar="SHARE")
    add("--default-limit", type=float, default=0.10, metavar="SHARE")
    add("--json", type=Path, metavar="FILE", help="also write every time here")
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    if bool(options.grid) != bool(options.kernel):
        parser.error("--grid and --kernel need each other")
    flags = [*flag("--mask", options.mask), *flag("--mask-file", options.mask_file)]
    flags += [f"--tensor={each}" for each in options.tensor]
    flags += [f"--scalar={each}" for each in options.scalar]
    try:
        with runner_for(options, *flags) as runner:
            verdicts = check(runner, options)
        print_verdicts(verdicts)
        if options.json:
            write_whole(
                options.json, json.dumps({"format": 1, "results": verdicts}, indent=1) + "\n"
            )
    except (SweepError, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    return int(not all(each[key]["passed"] for each in verdicts for key in ("tuned", "default")))


if __name__ == "__main__":
    sys.exit(main())
