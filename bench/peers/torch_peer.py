"""Time cuDNN, FlashAttention-2 and compiled FlexAttention through PyTorch, on a CUDA GPU.

Each line of standard input is a request, {"peer": NAME, "workload": {...}, "timed": BOOL}, with a
workload from `omniattn bench --list --json`. Each gets one line in reply, a result as `omniattn
bench --json` prints it. The process keeps what it has compiled, so later rounds cost only timing.
An argument names a lock file, as `omniattn bench --lock` does.
"""

import contextlib
import fcntl
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch._dynamo.config
import torch._functorch.config
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

RUNS = 12
WARM_UP_RUNS = 3
# omniattn's set-up lets the GPU rest before each timing, so the peer gets a rest too.
REST_SECONDS = 0.25
SDPA_BACKENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "fa2": SDPBackend.FLASH_ATTENTION}

Workload = dict[str, Any]
Attend = Callable[..., Any]


@dataclass
class Run:
    """`timed` queues `calls` calls, and `lead_in` what goes before the timer starts."""

    timed: Callable[[], object]
    calls: int
    lead_in: Callable[[], object] = lambda: None
    kept: object = None  # what owns the memory that a graph reads


def mask_function(workload: Workload) -> Callable[..., Any] | None:
    shift = workload["kv_len"] - workload["q_len"]
    window = workload["window"]
    if workload["mask"] == "causal":
        return lambda _b, _h, q, kv: q + shift >= kv
    if workload["mask"] == "window":
        return lambda _b, _h, q, kv: (q + shift >= kv) & (q + shift - kv < window)
    if workload["mask"] == "documents":
        if shift != 0:
            raise ValueError("documents need equal query and key lengths")
        document = torch.repeat_interleave(torch.tensor(workload["documents"])).cuda()
        return lambda _b, _h, q, kv: (q >= kv) & (document[q] == document[kv])
    return None


def score_function(workload: Workload) -> Callable[..., Any] | None:
    if workload["alibi"]:
        shift, heads = workload["kv_len"] - workload["q_len"], workload["q_heads"]
        slopes = torch.exp2(-8 * torch.arange(1, heads + 1) / heads).cuda()
        return lambda s, _b, h, q, kv: s - slopes[h] * torch.abs(q + shift - kv)
    cap = workload["softcap"]
    return (lambda s, _b, _h, _q, _kv: cap * torch.tanh(s / cap)) if cap else None


def flex(workload: Workload) -> Attend:
    visible = mask_function(workload)
    blocks = None
    if visible:
        blocks = create_block_mask(visible, None, None, workload["q_len"], workload["kv_len"])
    score = score_function(workload)
    compiled = torch.compile(flex_attention, dynamic=False)
    return lambda q, k, v: compiled(q, k, v, score, blocks, enable_gqa=True)


def sdpa(peer: str, workload: Workload) -> Attend:
    causal = workload["mask"] == "causal" and workload["q_len"] == workload["kv_len"]
    if workload["softcap"] or workload["alibi"] or not (causal or workload["mask"] == "none"):
        raise ValueError("PyTorch's interface to this peer cannot express the workload")
    backend = SDPA_BACKENDS[peer]

    def attend(q: Any, k: Any, v: Any) -> Any:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=causal, enable_gqa=True
            )

    return attend


def forward_run(attend: Attend, inputs: list[list[Any]], calls: int) -> Run:
    attend(*inputs[0])  # compiles, which a capture may not do
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in range(calls):
            attend(*inputs[call % len(inputs)])
    return Run(graph.replay, calls, kept=(attend, inputs))


def backward_run(attend: Attend, qkv: list[Any], calls: int) -> Run:
    """A call ahead of the timer keeps the GPU busy, so that autograd's host time is not counted."""
    out = attend(*(tensor.requires_grad_() for tensor in qkv))
    dout = torch.randn_like(out)

    def differentiate(times: int = 1) -> None:
        for _ in range(times):
            torch.autograd.grad(out, qkv, dout, retain_graph=True)

    differentiate()  # compiles
    torch.cuda.synchronize()
    return Run(lambda: differentiate(calls), calls, lead_in=differentiate)


def prepare(peer: str, workload: Workload) -> Run:
    is_f16 = workload["k_dtype"] == workload["v_dtype"] == "f16"
    if not (workload["contiguous"] and is_f16) or workload["latent"]:
        raise ValueError("this program gives PyTorch only separate, contiguous f16 K and V")
    if workload["gradients"] not in ([], ["dq", "dk", "dv"]):
        raise ValueError("PyTorch computes all three gradients at once")
    attend = flex(workload) if peer == "flex" else sdpa(peer, workload)
    q_shape = tuple(workload[axis] for axis in ("batch", "q_heads", "q_len", "dim"))
    kv_shape = tuple(workload[axis] for axis in ("batch", "kv_heads", "kv_len", "dim"))
    shapes = (q_shape, kv_shape, kv_shape)
    inputs = [
        [torch.randn(shape, device="cuda", dtype=torch.float16) for shape in shapes]
        for _ in range(workload["caches"])
    ]
    if workload["gradients"]:
        return backward_run(attend, inputs[0], workload["calls_per_run"])
    return forward_run(attend, inputs, workload["calls_per_run"])


def median_seconds(run: Run) -> float:
    seconds: list[float] = []
    for _ in range(RUNS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        run.lead_in()
        start.record()
        run.timed()
        end.record()
        end.synchronize()
        seconds.append(start.elapsed_time(end) / 1e3 / run.calls)
    return statistics.median(seconds[WARM_UP_RUNS:])


@contextlib.contextmanager
def turn(kind: int) -> Iterator[None]:
    if len(sys.argv) < 2:
        yield
        return
    with Path(sys.argv[1]).open("a+") as lock:
        fcntl.lockf(lock, kind)
        yield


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
    runs: dict[str, Run] = {}
    for line in sys.stdin:
        request = json.loads(line)
        reply = {"workload": request["workload"]["name"], "device": device}
        key = json.dumps([request["peer"], request["workload"]])
        try:
            if key not in runs:
                with turn(fcntl.LOCK_SH):
                    runs[key] = prepare(request["peer"], request["workload"])
            if request["timed"]:
                time.sleep(REST_SECONDS)
                with turn(fcntl.LOCK_EX):
                    reply["seconds"] = median_seconds(runs[key])
            reply["status"] = "ok"
        except Exception as error:  # a peer's failure is a result
            reply |= {"status": "failed", "message": f"{type(error).__name__}: {error}"[:500]}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
