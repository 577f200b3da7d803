"""Runs `omniattn bench` and `tune` in processes that compile at once and time in turn."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from contenders import Result, flag

# A kernel and its settings.
Choice = tuple[str, str]

MOST_SETTINGS_A_PROCESS = 200


class SweepError(Exception):
    pass


def named(record: Result) -> Choice:
    return record["kernel"], record["settings"]


def choice_of(result: Result) -> Choice:
    """What a result of `bench` ran."""
    if result["status"] != "ok":
        raise SweepError(f"{result['workload']}: {result['status']}: {result['message']}")
    is_decode = result["kernel"] == "decode"
    return result["decode_base"] if is_decode else result["kernel"], result["settings"]


@dataclass
class Runner:
    program: str
    flags: list[str]

    def run(self, command: str, *arguments: str) -> list[Result]:
        line = [self.program, command, "--json", *self.flags, *arguments]
        process = subprocess.run(
            line, capture_output=True, text=True, errors="replace", check=False
        )
        try:
            report = json.loads(process.stdout)
        except ValueError:
            raise SweepError(f"omniattn {command}: {process.stderr.strip()[-400:]}") from None
        return [result | {"device": report["device"]} for result in report["results"]]

    def tune(self, workload: str, budget: float, *flags: str) -> Result:
        (tuning,) = self.run("tune", workload, f"--budget={budget}", "--candidates", *flags)
        if tuning["status"] != "ok":
            raise SweepError(f"{workload}: the tuner failed: {tuning['message']}")
        return tuning

    def bench(
        self, workloads: Sequence[str], choices: Sequence[Choice], *flags: str
    ) -> list[Result]:
        """In the order of kernels, then workloads, then settings."""
        results = []
        for kernel in dict.fromkeys(kernel for kernel, _ in choices):
            own = [f"--settings={settings}" for name, settings in choices if name == kernel]
            for first in range(0, len(own), MOST_SETTINGS_A_PROCESS):
                part = own[first : first + MOST_SETTINGS_A_PROCESS]
                results += self.run("bench", *workloads, f"--kernel={kernel}", *part, *flags)
        return results

    def play_off(
        self, workloads: Sequence[str], choices: Sequence[Choice], rounds: int, *flags: str
    ) -> dict[str, dict[Choice, float]]:
        """Medians over rounds in changing order, for choices that give all their settings. The
        least of many noisy times would flatter whichever was lucky."""
        count = len(choices)
        order = [choices[(turn + i) % count] for turn in range(rounds) for i in range(count)]
        seconds: dict[str, dict[Choice, list[float]]] = {}
        for result in self.bench(workloads, order, *flags):
            own = seconds.setdefault(result["workload"], {})
            own.setdefault(choice_of(result), []).append(result["seconds"])
        return {
            workload: {choice: statistics.median(times) for choice, times in own.items()}
            for workload, own in seconds.items()
        }


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be positive")
    return int(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help="by default the best GPU")
    add("--budget", type=float, default=30, help="the seconds of each search")
    add("--finalists", type=positive, default=4, help="how many of the fastest are timed again")
    add("--rounds", type=positive, default=5, help="in which they are")
    cores = min(os.cpu_count() or 1, 16)
    add("--processes", type=positive, default=cores, help="that compile at once")
    add("--lock", metavar="FILE", help="take turns with other programs that have this file")
    add("--omniattn", default="omniattn", metavar="PROGRAM")


@contextlib.contextmanager
def runner_for(options: argparse.Namespace, *flags: str) -> Iterator[Runner]:
    with tempfile.TemporaryDirectory() as folder:
        lock = options.lock or Path(folder) / "lock"
        yield Runner(
            options.omniattn, [*flag("--device", options.device), f"--lock={lock}", *flags]
        )
