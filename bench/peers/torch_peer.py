"""Time cuDNN, FlashAttention-2 and compiled FlexAttention through PyTorch, on a CUDA GPU.

Each line of standard input is a request, {"peer": NAME, "workload": {...}, "timed": BOOL,
"mask_file": PATH or null}, with a workload from `omniattn bench --list --json`. Each gets one line
in reply, a result as `omniattn bench --json` prints it. The peer "ceilings" measures the GPU's
limits instead. The process keeps what it has compiled, so later rounds cost only timing. An
argument names a lock file, as `omniattn bench --lock` does.
"""

import contextlib
import fcntl
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch._dynamo.config
import torch._functorch.config
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention
from torch_check import gradient_errors, output_error
from torch_problem import DTYPES, Function, Problem, make_problem
from torch_strips import in_strips

RUNS = 12
WARM_UP_RUNS = 3
# The GPU rests during omniattn's set-up, and again in its turn, so the peer gets both rests too.
SET_UP_SECONDS = 0.25
REST_SECONDS = 0.1
SDPA_BACKENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "fa2": SDPBackend.FLASH_ATTENTION}
# This shows only that the peer got the right problem: it need not meet omniattn's bounds.
ERROR_BOUND = 2e-2
MATRIX_SIDES = (4096, 8192)
MOST_READ_BYTES = 1 << 31


@dataclass
class Run:
    """`timed` queues `calls` calls, and `lead_in` what goes before the timer starts."""

    timed: Callable[[], object]
    calls: int
    lead_in: Callable[[], object] = lambda: None
    kept: object = None  # what owns the memory that a graph reads
    findings: dict[str, float] = field(default_factory=dict)


def flex(problem: Problem) -> Function:
    compiled = torch.compile(flex_attention, dynamic=False)
    if not problem.workload["dense_mask"]:
        blocks = problem.block_mask()
        return lambda q, k, v: compiled(q, k, v, problem.score, blocks, enable_gqa=True)
    mask, score = problem.dense_mask(), problem.score
    batch, heads = mask.shape[:2]

    def add_mask(s: Any, b: Any, h: Any, q: Any, kv: Any) -> Any:
        return (score(s, b, h, q, kv) if score else s) + mask[b % batch, h % heads, q, kv]

    return lambda q, k, v: compiled(q, k, v, add_mask, enable_gqa=True)


def sdpa(peer: str, problem: Problem) -> Function:
    workload = problem.workload

    def attend(q: Any, k: Any, v: Any, bias: Any = None) -> Any:
        causal = bias is None and workload["mask"] == "causal"
        with sdpa_kernel(SDPA_BACKENDS[peer]):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, bias, is_causal=causal, enable_gqa=True
            )

    if workload["dense_mask"]:
        mask = problem.dense_mask()
        return lambda q, k, v: attend(q, k, v, mask.to(q.dtype))
    is_square = workload["q_len"] == workload["kv_len"]
    has_flag = workload["mask"] == "none" or (workload["mask"] == "causal" and is_square)
    return attend if has_flag and not workload["user_mask"] else in_strips(attend, problem)


def make_attend(peer: str, problem: Problem) -> Function:
    """With whatever conversions the workload's types need."""
    attend = flex(problem) if peer == "flex" else sdpa(peer, problem)
    dtype, out_dtype = (DTYPES[problem.workload[key]] for key in ("dtype", "out_dtype"))
    return lambda q, k, v: attend(q.to(dtype), k, v).to(out_dtype)


def scratch_bytes(call: Callable[[], list[Any]]) -> int:
    """The most that PyTorch allocates during the call, less its results."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    results = sum(result.nbytes for result in call())
    return int(max(0, torch.cuda.max_memory_allocated() - before - results))


def seconds_since(start: float) -> float:
    torch.cuda.synchronize()
    return time.perf_counter() - start


def forward_run(peer: str, problem: Problem, inputs: list[list[Any]]) -> Run:
    start = time.perf_counter()
    attend = make_attend(peer, problem)
    out = attend(*inputs[0])  # compiles, which a capture may not do
    findings = {"first_result_seconds": seconds_since(start)}
    findings["out_error"] = output_error(problem, inputs[0], out)
    findings["workspace_bytes"] = scratch_bytes(lambda: [attend(*inputs[0])])
    calls = problem.workload["calls_per_run"]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in range(calls):
            attend(*inputs[call % len(inputs)])
    return Run(graph.replay, calls, kept=(attend, inputs), findings=findings)


def backward_run(peer: str, problem: Problem, qkv: list[Any]) -> Run:
    """A call ahead of the timer keeps the GPU busy, so that autograd's host time is not counted."""
    dout = problem.rows("q_heads", "q_len", "out_dtype")
    start = time.perf_counter()
    out = make_attend(peer, problem)(*(tensor.requires_grad_() for tensor in qkv))

    def differentiate() -> list[Any]:
        return list(torch.autograd.grad(out, qkv, dout, retain_graph=True))

    def repeat() -> None:
        for _ in range(calls):
            differentiate()

    gradients = differentiate()  # compiles
    findings = {"first_result_seconds": seconds_since(start)}
    errors = gradient_errors(problem, qkv, dout, gradients)
    findings |= errors | {"out_error": float(torch.tensor(list(errors.values())).max())}
    findings["workspace_bytes"] = scratch_bytes(differentiate)
    calls = problem.workload["calls_per_run"]
    return Run(repeat, calls, lead_in=differentiate, findings=findings)


def time_run(run: Run) -> dict[str, float]:
    seconds: list[float] = []
    for _ in range(RUNS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        run.lead_in()
        start.record()
        run.timed()
        end.record()
        end.synchronize()
        seconds.append(start.elapsed_time(end) / 1e3 / run.calls)
    counted = seconds[WARM_UP_RUNS:]
    return {
        "seconds": statistics.median(counted),
        "min_seconds": min(counted),
        "max_seconds": max(counted),
    }


@contextlib.contextmanager
def turn(kind: int) -> Iterator[None]:
    if len(sys.argv) < 2:
        yield
        return
    with Path(sys.argv[1]).open("a+") as lock:
        fcntl.lockf(lock, kind)
        yield


def time_alone(run: Run) -> dict[str, float]:
    time.sleep(SET_UP_SECONDS)
    with turn(fcntl.LOCK_EX):
        time.sleep(REST_SECONDS)
        return time_run(run)


def least_seconds(operation: Function, *operands: Any) -> float:
    def twice() -> None:
        operation(*operands)
        operation(*operands)

    return time_alone(Run(twice, 2, lead_in=lambda: operation(*operands)))["min_seconds"]


def measure_ceilings() -> dict[str, float]:
    """cuBLAS on large square matrices, and the sum of far more memory than any cache holds."""
    with turn(fcntl.LOCK_SH):
        squares = [torch.randn(n, n, device="cuda", dtype=torch.float16) for n in MATRIX_SIDES]
        values = torch.randn(
            min(MOST_READ_BYTES, torch.cuda.mem_get_info()[0] // 2) // 4, device="cuda"
        )
        torch.cuda.synchronize()
    flops = max(2 * len(a) ** 3 / least_seconds(torch.mm, a, a.T) for a in squares)
    return {
        "matrix_tflops": flops / 1e12,
        "read_gbps": values.nbytes / least_seconds(torch.sum, values) / 1e9,
    }


@dataclass
class Server:
    inputs: dict[str, list[list[Any]]] = field(default_factory=dict)  # which the peers share
    runs: dict[tuple[str, str], Run] = field(default_factory=dict)

    def prepare(self, peer: str, problem: Problem) -> Run:
        workload = problem.workload
        torch.manual_seed(0)
        if workload["name"] not in self.inputs:
            self.inputs[workload["name"]] = [
                problem.make_inputs() for _ in range(workload["caches"])
            ]
        inputs = self.inputs[workload["name"]]
        torch.cuda.synchronize()
        if workload["gradients"]:
            return backward_run(peer, problem, inputs[0])
        return forward_run(peer, problem, inputs)

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        peer, workload = request["peer"], request["workload"]
        if peer == "ceilings":
            return {"status": "ok"} | measure_ceilings()
        key = (peer, workload["name"])
        if key not in self.runs:
            with turn(fcntl.LOCK_SH):
                problem = make_problem(workload, request["mask_file"], "cuda")
                self.runs[key] = self.prepare(peer, problem)
                torch.cuda.synchronize()
        run = self.runs[key]
        error = run.findings["out_error"]
        if not error <= ERROR_BOUND:
            return {"status": "wrong", "message": f"error {error:.2e} is above {ERROR_BOUND:.0e}"}
        return {"status": "ok"} | run.findings | (time_alone(run) if request["timed"] else {})


def main() -> None:
    # Past its limit of shapes, torch.compile would fall back to unfused attention.
    torch._dynamo.config.recompile_limit = 256
    # Otherwise a compiled backward pass overwrites what it saved, and cannot run twice.
    torch._functorch.config.donated_buffer = False
    device = {
        "name": torch.cuda.get_device_name(),
        "torch": str(torch.__version__),
        "cudnn": str(torch.backends.cudnn.version()),
    }
    server = Server()
    for line in sys.stdin:
        request = json.loads(line)
        reply = {"workload": request["workload"]["name"], "device": device}
        try:
            reply |= server.answer(request)
        except Exception as error:  # a peer's failure is a result
            reply |= {"status": "failed", "message": f"{type(error).__name__}: {error}"[:500]}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
