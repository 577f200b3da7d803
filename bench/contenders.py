"""The programs that compare.py times, each in its own process so that none can stop another."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Protocol

# Entries of the "workloads" and "results" that `omniattn bench` prints.
Workload = dict[str, Any]
Result = dict[str, Any]

RESULT_START = '{"workload":'
TORCH_PEERS = ("cudnn", "fa2", "flex")
GGML_PEERS = {
    "ggml-coopmat2": {},
    "ggml-khr": {"GGML_VK_DISABLE_COOPMAT2": "1"},
    "ggml-scalar": {"GGML_VK_DISABLE_COOPMAT2": "1", "GGML_VK_DISABLE_COOPMAT": "1"},
}


class Contender(Protocol):
    def measure(self, workloads: Sequence[Workload]) -> list[Result]:
        """One result for each workload, in order. A failure is a result too."""


def failure(workload: Workload, message: str) -> Result:
    return {"workload": workload["name"], "status": "failed", "message": message}


def object_at(text: str, start: str) -> dict[str, Any] | None:
    """Reads the JSON object that `start` marks, even from a report that a crash cut short."""
    with contextlib.suppress(ValueError):
        return dict(json.JSONDecoder().raw_decode(text, text.index("{", text.index(start)))[0])
    return None


def run_report(
    command: list[str], workloads: Sequence[Workload], environment: dict[str, str], timeout: float
) -> list[Result]:
    try:
        process = subprocess.run(
            command, capture_output=True, env=environment, timeout=timeout, check=False
        )
        output = process.stdout
        complaint = process.stderr.decode(errors="replace").strip()[-400:]
        cause = f"exit status {process.returncode}: {complaint}"
    except subprocess.TimeoutExpired as expired:
        output, cause = expired.stdout or b"", f"no result within {timeout:g} s"
    except OSError as error:
        output, cause = b"", str(error)

    report = output.decode(errors="replace")
    device = object_at(report, '"device":')
    results = {
        result["workload"]: result | {"device": device}
        for line in report.splitlines()
        if (result := object_at(line, RESULT_START))
    }
    return [results.get(workload["name"], failure(workload, cause)) for workload in workloads]


@dataclass
class Omniattn:
    program: str
    name: str  # DEVICE[/KERNEL[/SETTINGS]]
    timeout: float
    lock: str | None
    max_shared_bytes: int

    def measure(self, workloads: Sequence[Workload]) -> list[Result]:
        flags = zip(("--device", "--kernel", "--settings"), self.name.split("/", 2), strict=False)
        command = [self.program, "bench", "--json", *(f"{flag}={value}" for flag, value in flags)]
        command += [f"--lock={self.lock}"] if self.lock else []
        command += [f"--max-shared-bytes={self.max_shared_bytes}"]
        command += [workload["name"] for workload in workloads]
        return run_report(command, workloads, dict(os.environ), self.timeout)


@dataclass
class Ggml:
    program: str
    name: str
    timeout: float

    def measure(self, workloads: Sequence[Workload]) -> list[Result]:
        switches = GGML_PEERS["ggml-scalar"]
        environment = {key: value for key, value in os.environ.items() if key not in switches}
        command = [self.program, *(workload["name"] for workload in workloads)]
        return run_report(command, workloads, environment | GGML_PEERS[self.name], self.timeout)


def forward_replies(stream: IO[str], replies: "queue.Queue[Result | None]") -> None:
    with stream:
        for line in stream:
            if reply := object_at(line, RESULT_START):
                replies.put(reply)
    replies.put(None)


@dataclass
class TorchWorker:
    """One process serves all of PyTorch's peers, since importing and compiling take seconds."""

    timeout: float
    lock: str | None
    process: "subprocess.Popen[str] | None" = None
    replies: "queue.Queue[Result | None]" = field(default_factory=queue.Queue)
    cannot_start: bool = False
    has_replied: bool = False

    def start(self) -> None:
        script = Path(__file__).parent / "peers" / "torch_peer.py"
        command = [sys.executable, str(script), *([self.lock] if self.lock else [])]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.replies = queue.Queue()
        threading.Thread(
            target=forward_replies, args=(self.process.stdout, self.replies), daemon=True
        ).start()

    def stop(self) -> None:
        if self.process and self.process.stdin:
            # It ends at the end of its input, and takes its compiler processes with it.
            with contextlib.suppress(OSError):
                self.process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout=3)
            self.process.kill()
            self.process.wait()
        self.process = None

    def ask(self, peer: str, workload: Workload, *, timed: bool) -> Result | None:
        if not self.process:
            self.start()
        assert self.process
        assert self.process.stdin
        request = json.dumps({"peer": peer, "workload": workload, "timed": timed})
        try:
            print(request, file=self.process.stdin, flush=True)
            return self.replies.get(timeout=self.timeout)
        except (OSError, queue.Empty):
            return None

    def measure(self, peer: str, workload: Workload, *, timed: bool = True) -> Result:
        reply = None if self.cannot_start else self.ask(peer, workload, timed=timed)
        self.has_replied = self.has_replied or reply is not None
        self.cannot_start = not self.has_replied
        if reply is None or "CUDA error" in reply.get("message", ""):
            self.stop()  # such an error spoils the process
        return reply or failure(workload, "PyTorch's process ended or timed out; see its messages")


@dataclass
class Torch:
    worker: TorchWorker
    name: str

    def measure(self, workloads: Sequence[Workload]) -> list[Result]:
        return [self.worker.measure(self.name, workload) for workload in workloads]
