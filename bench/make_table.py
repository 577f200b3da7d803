#!/usr/bin/env python3
"""Write a built-in table of src/tune/tables/ for one kernel, from tuning it on this machine's GPU.

`omniattn tune` searches on the first call of each class of plans. Its fastest few then meet the
present defaults on all the calls of the class, and replace them only if they gain overall and lose
little on any. Exits with 2, and writes nothing, if a class fails.
"""

import argparse
import re
import statistics
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from contenders import Result
from results import write_whole
from sweeps import Choice, Runner, SweepError, add_options, choice_of, named, runner_for

LEAST_GAIN = 1.01
MOST_LOSS = 1.02

# Calls of each class of src/tune/built_in.h, with a place for the head size. They differ in how
# tiles divide their rows and fill the chip, and none is a workload of `omniattn bench`.
SHORT = ["12,12,12,1280,1280,{}", "40,12,4,384,384,{}", "12,20,20,640,640,{}"]
LONG = ["2,24,8,3584,3584,{}", "5,12,12,2560,2560,{}", "1,20,4,6144,6144,{}"]
SMALL = ["1,28,4,768,2560,{}", "1,16,8,1024,1024,{}", "2,24,8,256,3000,{}"]
CALLS = {
    ("dense", "long"): LONG,
    ("masked", "long"): [
        "1,12,4,12288,12288,{},documents",
        "2,12,12,6144,6144,{},window=768",
        "1,8,2,16384,16384,{},sparse=2048",
    ],
    ("causal", "short"): [f"{call},causal" for call in SHORT],
    ("causal", "long"): [f"{call},causal" for call in LONG],
    ("dense", "short"): SHORT,
    ("causal", "small"): [f"{call},causal" for call in SMALL],
}


@dataclass
class PlanClass:
    dim: int
    pattern: str
    extent: str

    @property
    def name(self) -> str:
        return f"{self.pattern}-{self.extent}-d{self.dim}"

    @property
    def calls(self) -> list[str]:
        return [call.format(self.dim) for call in CALLS[self.pattern, self.extent]]


# Neighbours differ in structure, so that later searches find their code in a driver's cache.
CLASSES = [PlanClass(dim, *kind) for kind in CALLS for dim in (64, 128, 256)]


def values_of(settings: str) -> dict[str, str]:
    return dict(item.split("=") for item in settings.split(","))


def searched_names(tuning: Result) -> set[str]:
    """The others stay with the kernel's rules, since some follow what a driver is found to do."""
    pairs = {pair for each in tuning["candidates"] for pair in values_of(each["settings"]).items()}
    names = [name for name, _ in pairs]
    return {name for name in names if names.count(name) > 1}


def finalists(tuning: Result, count: int) -> list[Choice]:
    """The default, and the fastest of those that beat it."""
    default, *others = (each for each in tuning["candidates"] if each["seconds"])
    faster = [each for each in others if each["seconds"] * LEAST_GAIN < default["seconds"]]
    faster.sort(key=lambda each: each["seconds"])
    return list(dict.fromkeys(map(named, [default, tuning["tuned"], *faster])))[: 1 + count]


def gains_of(
    seconds: dict[str, dict[Choice, float]], defaults: dict[str, Choice]
) -> dict[Choice, float]:
    """Of those that may replace the defaults: the geometric mean of their speed-ups."""
    gains = {}
    for choice in next(iter(seconds.values())):
        own = [times[defaults[call]] / times[choice] for call, times in seconds.items()]
        if min(own) * MOST_LOSS >= 1 and statistics.geometric_mean(own) >= LEAST_GAIN:
            gains[choice] = statistics.geometric_mean(own)
    return gains


def row_of(plans: PlanClass, settings: str, names: set[str]) -> str:
    own = ",".join(
        f"{name}={value}" for name, value in values_of(settings).items() if name in names
    )
    return f'{{{plans.dim}, OA_{plans.pattern.upper()}, OA_{plans.extent.upper()}, "{own}"}},'


def tune_class(runner: Runner, plans: PlanClass, options: argparse.Namespace) -> tuple[Result, str]:
    """Gives the device and the row."""
    tuning = runner.tune(plans.calls[0], options.budget, f"--kernel={options.kernel}")
    untuned = runner.bench(plans.calls, [(options.kernel, "")], "--brief")
    defaults = {result["workload"]: choice_of(result) for result in untuned}
    players = list(dict.fromkeys([*finalists(tuning, options.finalists), *defaults.values()]))
    gains = {players[0]: 1.0} if len(set(defaults.values())) == 1 else {}
    if len(players) > 1:
        seconds = runner.play_off(plans.calls, players, options.rounds, "--brief")
        gains |= gains_of(seconds, defaults)
    winner, gain = max(gains.items(), key=lambda item: item[1], default=(None, 1.0))
    row = f"/* {plans.name}: no one choice beats the rules, which follow the lengths. */"
    if winner:
        row = row_of(plans, winner[1], searched_names(tuning))
    tried = f"{tuning['timed']} of {len(tuning['candidates'])} timed"
    summary = (
        f"{plans.name}: {tried}; {tuning['speedup']:.3f}x on the first call, {gain:.3f}x on all"
    )
    print(summary, row, sep="\n  ", file=sys.stderr)
    return tuning["device"], row


def make_table(runner: Runner, classes: Sequence[PlanClass], options: argparse.Namespace) -> str:
    with ThreadPoolExecutor(options.processes) as pool:
        results = list(pool.map(lambda plans: tune_class(runner, plans, options), classes))
    device = results[0][0]
    origin = f"/* Written by bench/make_table.py on {device['name']}, {device['driver']}. */"
    return "\n".join([origin, *sorted(row for _, row in results), ""])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the file to write")
    parser.add_argument("--kernel", required=True)
    parser.add_argument(
        "--classes",
        default="",
        metavar="REGEX",
        help="only those whose name has a match; names are like causal-long-d64",
    )
    add_options(parser)
    options = parser.parse_args()
    try:
        classes = [plans for plans in CLASSES if re.search(options.classes, plans.name)]
        if not classes:
            raise SweepError(f"--classes {options.classes}: no name has a match")
        if not options.table.parent.is_dir():
            raise SweepError(f"{options.table.parent}: no such directory")
        with runner_for(options) as runner:
            write_whole(options.table, make_table(runner, classes, options))
    except (SweepError, OSError, re.error) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
