"""Times the contenders in alternation, so that drift reaches them all."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from contenders import (
    TORCH_PEERS,
    Contender,
    Result,
    Setup,
    Torch,
    TorchWorker,
    Workload,
    make_contender,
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
            Torch(worker, name).ask(entry.workload, timed=False)


def run_rounds(
    pairings: Sequence[Pairing], entries: Entries, worker: TorchWorker, rounds: int, budget: float
) -> None:
    deadline = time.monotonic() + budget
    if worker.setup.lock:
        compile_peers(worker, entries)
    for number in range(1, rounds + 1):
        if number > 1 and time.monotonic() > deadline:
            print(f"--budget is spent: no round {number}", file=sys.stderr)
            break
        for name, pending in still_competing(pairings, entries).items():
            if pending:
                run_turn(f"round {number}, {name}", make_contender(name, worker), pending)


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
