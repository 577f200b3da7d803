"""The programs that compare.py times, each in its own process so that none can stop another."""

import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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


@dataclass(frozen=True)
class Setup:
    """What all the programs of a comparison are given."""

    omniattn: str = "omniattn"
    ggml: str = "omniattn-ggml-peer"
    ceiling: str = "omniattn-ceiling"
    timeout: float = 120
    lock: str | None = None
    cache: str | None = None
    max_shared_bytes: int = 0
    allow_slow: bool = False
    mask: str | None = None
    mask_file: str | None = None
    mask_inputs: Sequence[str] = ()  # --tensor and --scalar, as flags
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))

    def mask_flags(self) -> list[str]:
        return [*flag("--mask", self.mask), *flag("--mask-file", self.mask_file), *self.mask_inputs]


def flag(name: str, value: str | None) -> list[str]:
    return [] if value is None else [f"{name}={value}"]


class Contender(Protocol):
    def measure(self, workloads: Sequence[Workload]) -> list[Result]:
        """One result for each workload, in order. A failure is a result too."""


def failure(workload: Workload, message: str, status: str = "failed") -> Result:
    return {"workload": workload["name"], "status": status, "message": message}


def object_at(text: str, start: str) -> dict[str, Any] | None:
    """Reads the JSON object that `start` marks, even from a report that a crash cut short."""
    with contextlib.suppress(ValueError):
        return dict(json.JSONDecoder().raw_decode(text, text.index("{", text.index(start)))[0])
    return None


def run_program(command: list[str], environment: dict[str, str], timeout: float) -> tuple[str, str]:
    """Gives what it printed, and the cause of anything that is missing from that."""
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
    return output.decode(errors="replace"), cause


def run_report(
    command: list[str], workloads: Sequence[Workload], environment: dict[str, str], timeout: float
) -> list[Result]:
    names = [workload["name"] for workload in workloads]
    report, cause = run_program([*command, *names], environment, timeout)
    device = object_at(report, '"device":')
    results = {
        result["workload"]: result | {"device": device}
        for line in report.splitlines()
        if (result := object_at(line, RESULT_START))
    }
    return [results.get(workload["name"], failure(workload, cause)) for workload in workloads]


@dataclass
class Omniattn:
    setup: Setup
    name: str  # DEVICE[/KERNEL[/SETTINGS]]

    def measure(self, workloads: Sequence[Workload]) -> list[Result]:
        setup = self.setup
        parts = zip(("--device", "--kernel", "--settings"), self.name.split("/", 2), strict=False)
        command = [setup.omniattn, "bench", "--json", *(f"{key}={value}" for key, value in parts)]
        command += [*flag("--lock", setup.lock), *flag("--cache", setup.cache), *setup.mask_flags()]
        command += [f"--max-shared-bytes={setup.max_shared_bytes}"]
        command += ["--allow-slow"] * setup.allow_slow
        command += ["--rest"] * self.name.startswith("cuda")  # as PyTorch's peers do
        return run_report(command, workloads, setup.environment, setup.timeout)


@dataclass
class Ggml:
    setup: Setup
    name: str

    def measure(self, workloads: Sequence[Workload]) -> list[Result]:
        setup = self.setup
        switches = GGML_PEERS["ggml-scalar"]
        others = {key: value for key, value in setup.environment.items() if key not in switches}
        command = [setup.ggml, *flag("--lock", setup.lock), *setup.mask_flags()]
        return run_report(command, workloads, others | GGML_PEERS[self.name], setup.timeout)


def flag_limit(workload: Workload) -> str | None:
    """Why PyTorch's causal flag cannot express the mask, if it cannot."""
    if workload["user_mask"] or workload["mask"] not in ("none", "causal"):
        return "PyTorch gives this peer no block mask"
    if workload["mask"] == "causal" and workload["q_len"] != workload["kv_len"]:
        return "PyTorch's causal flag aligns top-left"
    return None


def torch_limit(peer: str, workload: Workload) -> str | None:
    """Why the peer cannot express the workload, if it cannot."""
    if not workload["contiguous"] or workload["latent"]:
        return "this peer takes no paged, packed or latent cache"
    if {workload["k_dtype"], workload["v_dtype"]} != {workload["dtype"]}:
        return "this peer takes K and V only in the compute type"
    if workload["gradients"] not in ([], ["dq", "dk", "dv"]):
        return "this peer computes all three gradients at once"
    if peer == "flex":
        return None
    if workload["dtype"] == "f32":
        return "this peer takes only f16 and bf16"
    if workload["softcap"] or workload["alibi"]:
        return "PyTorch gives this peer no score modifier"
    if workload["dense_mask"]:
        return None if peer == "cudnn" else "this peer takes no mask"
    takes_strips = peer == "cudnn" and not workload["gradients"]
    return None if takes_strips else flag_limit(workload)


def forward_replies(stream: IO[str], replies: "queue.Queue[Result | None]") -> None:
    with stream:
        for line in stream:
            if reply := object_at(line, RESULT_START):
                replies.put(reply)
    replies.put(None)


@dataclass
class TorchWorker:
    """One process serves all of PyTorch's peers, since importing and compiling take seconds."""

    setup: Setup
    process: "subprocess.Popen[str] | None" = None
    replies: "queue.Queue[Result | None]" = field(default_factory=queue.Queue)
    cannot_start: bool = False
    has_replied: bool = False

    def start(self) -> "subprocess.Popen[str]":
        script = Path(__file__).parent / "peers" / "torch_peer.py"
        command = [sys.executable, str(script), *([self.setup.lock] if self.setup.lock else [])]
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=self.setup.environment,
        )
        self.replies = queue.Queue()
        threading.Thread(
            target=forward_replies, args=(self.process.stdout, self.replies), daemon=True
        ).start()
        return self.process

    def stop(self) -> None:
        process, self.process = self.process, None
        if process and process.stdin:
            # It ends at the end of its input, and takes its compiler processes with it.
            with contextlib.suppress(OSError):
                process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=3)
            process.kill()
            process.wait()

    def exchange(self, request: dict[str, Any]) -> Result | None:
        process = self.process or self.start()
        try:
            print(json.dumps(request), file=process.stdin, flush=True)
            return self.replies.get(timeout=self.setup.timeout)
        except (OSError, ValueError, queue.Empty):  # an interrupt closes the pipe
            return None

    def ask(self, peer: str, workload: Workload, **details: object) -> Result:
        request = {"peer": peer, "workload": workload, **details}
        reply = None if self.cannot_start else self.exchange(request)
        self.has_replied = self.has_replied or reply is not None
        self.cannot_start = not self.has_replied
        if reply is None or "CUDA error" in reply.get("message", ""):
            self.stop()  # such an error spoils the process
        return reply or failure(workload, "PyTorch's process ended or timed out; see its messages")


def stop_all(workers: Sequence[TorchWorker]) -> None:
    """At once, since each takes a second or more to end."""
    with ThreadPoolExecutor(len(workers)) as pool:
        list(pool.map(TorchWorker.stop, workers))


def save_mask(setup: Setup, text: str, workload: Workload, path: Path) -> str | None:
    """Evaluates an expression as `omniattn bench` does. Gives the cause if that fails."""
    words = re.findall(r"\w+", text)
    command = [setup.omniattn, "mask", text, *setup.mask_inputs, f"--out={path}"]
    command += [f"--q-len={workload['q_len']}", f"--kv-len={workload['kv_len']}"]
    command += [f"--batch={workload['batch'] if 'b' in words else 1}"]
    command += [f"--heads={workload['q_heads'] if 'h' in words else 1}"]
    _, cause = run_program(command, setup.environment, setup.timeout)
    return None if path.exists() else cause


@dataclass
class Torch:
    worker: TorchWorker
    name: str

    def ask(self, workload: Workload, *, timed: bool) -> Result:
        setup = self.worker.setup
        if limit := torch_limit(self.name, workload):
            return failure(workload, limit, "refused")
        if setup.mask is None:
            return self.worker.ask(self.name, workload, timed=timed, mask_file=setup.mask_file)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "mask"
            if cause := save_mask(setup, setup.mask, workload, path):
                return failure(workload, cause)
            return self.worker.ask(self.name, workload, timed=timed, mask_file=str(path))

    def measure(self, workloads: Sequence[Workload]) -> list[Result]:
        return [self.ask(workload, timed=True) for workload in workloads]


def is_peer(name: str) -> bool:
    return name in TORCH_PEERS or name in GGML_PEERS


def make_contender(name: str, worker: TorchWorker) -> Contender:
    if name in TORCH_PEERS:
        return Torch(worker, name)
    return Ggml(worker.setup, name) if name in GGML_PEERS else Omniattn(worker.setup, name)
