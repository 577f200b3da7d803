"""Times omniattn.torch beside PyTorch on an NVIDIA GPU: a training step, and a call's host time."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as pytorch
from torch.nn.functional import scaled_dot_product_attention

import omniattn
import omniattn.torch as ours
from omniattn import _prepare
from omniattn.torch._devices import describe

DOCUMENTS = (3000, 517, 4099, 1200, 77, 2500, 3991, 1000)
HEADS, DIM = 16, 128
ROUNDS = 3

Work = Callable[[], object]


def document_mask(lengths: tuple[int, ...]) -> Callable[..., Tensor]:
    document = torch.repeat_interleave(torch.tensor(lengths, device="cuda"))
    return lambda b, h, q, kv: (q >= kv) & (document[q] == document[kv])


def rows(tokens: int, count: int, gradients: bool) -> list[Tensor]:
    shape = (1, HEADS, tokens, DIM)
    return [
        torch.randn(shape, device="cuda").half().requires_grad_(gradients) for _ in range(count)
    ]


def wall_seconds(work: Work, calls: int, until_done: bool) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    if until_done:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def compare(title: str, contenders: Mapping[str, Work], calls: int, until_done: bool) -> None:
    """Contenders alternate, and each gets the best of its rounds' medians."""
    for work in contenders.values():
        wall_seconds(work, 2, until_done)
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(ROUNDS):
        for name, work in contenders.items():
            samples = [wall_seconds(work, calls, until_done) for _ in range(5)]
            best[name] = min(best[name], statistics.median(samples))
    print(
        f"{title}:", ", ".join(f"{name} {t * 1e6:.1f} us" for name, t in best.items()), flush=True
    )


def training_step() -> None:
    tokens, mask_mod = sum(DOCUMENTS), document_mask(DOCUMENTS)
    *inputs, dout = rows(tokens, 4, True)
    builders = {
        name: functools.partial(module.create_block_mask, mask_mod, None, None, tokens, tokens)
        for name, module in (("omniattn", ours), ("pytorch", pytorch))
    }

    def step(attend: Callable[..., Any], builder: str) -> Callable[[], list[Tensor]]:
        mask = builders[builder]()

        def run() -> list[Tensor]:
            out = attend(*inputs, block_mask=mask)
            return [out, *torch.autograd.grad(out, inputs, dout)]

        return run

    compiled = torch.compile(ours.flex_attention, fullgraph=True, dynamic=False)
    steps = {
        "omniattn": step(ours.flex_attention, "omniattn"),
        "omniattn compiled": step(compiled, "omniattn"),
        "omniattn compiled with PyTorch's BlockMask": step(compiled, "pytorch"),
        "pytorch compiled": step(torch.compile(pytorch.flex_attention, dynamic=False), "pytorch"),
    }
    expected = steps["pytorch compiled"]()
    for name, run in steps.items():
        for found, wanted in zip(run(), expected, strict=True):
            if not (found - wanted).float().norm() <= 4e-3 * wanted.float().norm():
                raise SystemExit(f"{name} and compiled FlexAttention disagree")
    compare("training step on documents", steps, 10, until_done=True)
    compare("create_block_mask on documents", builders, 1, until_done=True)


def host_time() -> None:
    """The calls are small, so the GPU keeps up and the clock shows only the host."""
    slopes = torch.rand(HEADS, device="cuda")
    mask = ours.create_block_mask(document_mask((100, 156)), None, None, 256, 256)
    variants: dict[str, dict[str, Any]] = {
        "flex_attention, block mask": {"block_mask": mask},
        "flex_attention, score_mod": {
            "score_mod": lambda score, b, h, q, kv: score + slopes[h] * (kv - q)
        },
    }
    compiled = torch.compile(pytorch.flex_attention, dynamic=False)
    functions: list[tuple[str, Any, Any, dict[str, Any]]] = [
        (title, ours.flex_attention, compiled, options) for title, options in variants.items()
    ]
    plain = (ours.scaled_dot_product_attention, scaled_dot_product_attention)
    functions.append(("scaled_dot_product_attention, causal", *plain, {"is_causal": True}))
    for title, own, theirs, options in functions:
        for gradients in (False, True):
            inputs = rows(256, 3, gradients)
            contenders = {
                name: functools.partial(function, *inputs, **options)
                for name, function in (("omniattn", own), ("pytorch", theirs))
            }
            mode = "with" if gradients else "without"
            compare(f"host time of {title}, {mode} autograd", contenders, 100, until_done=False)


def bare_launch() -> None:
    """The C call under those above, through ctypes, with its results allocated beforehand."""
    tensors = dict(zip(("q", "k", "v", "out"), rows(256, 4, False), strict=True))
    fields = {name: describe(name, tensor) for name, tensor in tensors.items()}
    call = _prepare.forward(omniattn.get_device("cuda"), causal=True, **fields)
    workspace = torch.empty(call.workspace_bytes, dtype=torch.uint8, device="cuda")
    launch = functools.partial(call.launch, call.addresses, 0, workspace.data_ptr())
    compare("host time of the library's own call", {"omniattn": launch}, 100, until_done=False)


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    training_step()
    host_time()
    bare_launch()
