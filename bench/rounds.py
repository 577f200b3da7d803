"""Times the contenders in alternation, so that drift reaches them all."""

import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from contenders import (
    TORCH_PEERS,
    Result,
    Setup,
    Torch,
    TorchWorker,
    Workload,
    make_contender,
    torch_limit,
)
from pairings import Pairing

# ggml now and then runs a whole workload three times slower, so a smaller gap proves nothing.
OUTCLASSED_FACTOR = 3.5
# Each turns off a driver's or a compiler's cache on disk.
WITHOUT_CACHES = {
    "CUDA_CACHE_DISABLE": "1",
    "__GL_SHADER_DISK_CACHE": "0",
    "MESA_SHADER_CACHE_DISABLE": "true",
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1",
}


@dataclass
class Entry:
    """One contender's results on one workload, a round each."""

    workload: Workload
    rounds: list[Result] = field(default_factory=list)
    cold: Result | None = None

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


def empty_entries(pairings: Sequence[Pairing]) -> Entries:
    entries: Entries = {}
    for pairing in pairings:
        for name in (pairing.kernel, *pairing.peers):
            entries.setdefault(name, {})[pairing.workload["name"]] = Entry(pairing.workload)
    return entries


def record_turn(label: str, entries: Sequence[Entry], results: Sequence[Result]) -> None:
    """Figures go to standard error at once, so that an interrupted comparison leaves them."""
    figures = []
    for entry, result in zip(entries, results, strict=True):
        entry.rounds.append(result)
        figure = f"{result['seconds'] * 1e6:.1f}" if result["status"] == "ok" else result["status"]
        figures.append(f"{result['workload']} {figure}")
    sys.stderr.write(f"{label}, us: {' '.join(figures)}\n")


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


@dataclass
class Job:
    """Some of the workloads, each with all its contenders."""

    pairings: list[Pairing]
    entries: Entries
    worker: TorchWorker
    is_interrupted: threading.Event

    def prepare_peers(self) -> None:
        """Compiling holds up the timing of other jobs and comparisons, so all do it first."""
        for name in TORCH_PEERS:
            for entry in still_competing(self.pairings, self.entries).get(name, []):
                if self.is_interrupted.is_set() or torch_limit(name, entry.workload):
                    continue
                if self.worker.setup.lock:
                    Torch(self.worker, name).ask(entry.workload, timed=False)
                elif not self.worker.process:
                    self.worker.start()  # it imports while the first contender runs

    def run_round(self, number: int) -> None:
        for name, pending in still_competing(self.pairings, self.entries).items():
            if pending and not self.is_interrupted.is_set():
                started = time.monotonic()
                results = make_contender(name, self.worker).measure([e.workload for e in pending])
                label = f"round {number}, {name} ({time.monotonic() - started:.0f} s)"
                if not self.is_interrupted.is_set():  # which would pass for a failure
                    record_turn(label, pending, results)

    def run(self, rounds: int, deadline: float) -> None:
        self.prepare_peers()
        for number in range(1, rounds + 1):
            if number > 1 and time.monotonic() > deadline:
                sys.stderr.write(f"--budget is spent: no round {number}\n")
                break
            self.run_round(number)


def divide(pairings: Sequence[Pairing], count: int) -> list[list[Pairing]]:
    """Into shares of about equal work. Compiling FlexAttention counts for several contenders."""
    by_workload: dict[str, list[Pairing]] = {}
    for pairing in pairings:
        by_workload.setdefault(pairing.workload["name"], []).append(pairing)

    def work(share: Sequence[Pairing]) -> int:
        return sum(1 + len(each.peers) + 2 * ("flex" in each.peers) for each in share)

    shares: list[list[Pairing]] = [[] for _ in range(count)]
    for own in sorted(by_workload.values(), key=work, reverse=True):
        min(shares, key=work).extend(own)
    return shares


def run_jobs(
    pairings: Sequence[Pairing],
    entries: Entries,
    workers: Sequence[TorchWorker],
    rounds: int,
    budget: float,
) -> None:
    """One for each worker. Several need a lock in their set-up."""
    deadline = time.monotonic() + budget
    is_interrupted = threading.Event()
    jobs = [
        Job(share, entries, worker, is_interrupted)
        for share, worker in zip(divide(pairings, len(workers)), workers, strict=True)
    ]
    if len(jobs) == 1:  # on this thread, where an interrupt also ends the contender's process
        jobs[0].run(rounds, deadline)
        return
    pool = ThreadPoolExecutor(len(jobs))
    try:
        list(pool.map(lambda job: job.run(rounds, deadline), jobs))
    finally:
        is_interrupted.set()
        pool.shutdown(wait=False)


def run_cold(entries: Entries, setup: Setup) -> None:
    """Runs each once more in a new process, which has compiled nothing and can load nothing."""
    cold = replace(setup, environment=setup.environment | WITHOUT_CACHES)
    for name, by_workload in entries.items():
        for entry in filter(Entry.best, by_workload.values()):
            worker = TorchWorker(cold)
            try:
                (entry.cold,) = make_contender(name, worker).measure([entry.workload])
            finally:
                worker.stop()
            print(f"cold, {name}: {entry.workload['name']} {entry.cold['status']}", file=sys.stderr)
