"""Causal attention over a context that is divided among processes, forward and backward.

    torchrun --nproc-per-node 2 examples/context_parallel.py

Each rank holds one stretch of the tokens. Keys and values travel round a ring, a rank attends to
each shard at its true positions, and the LSE merges the results. In backward a shard's gradients
travel with it. With a GPU for each rank it uses NCCL, and otherwise gloo.
"""

import argparse
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import omniattn


def pass_on(tensors: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
    """Starts sending to the next rank. The result waits for what the previous rank sends."""
    rank, size = dist.get_rank(), dist.get_world_size()
    if size == 1:
        return lambda: list(tensors)
    outgoing = [tensor.contiguous() for tensor in tensors]
    incoming = [torch.empty_like(tensor) for tensor in outgoing]
    transfers = [dist.P2POp(dist.isend, tensor, (rank + 1) % size) for tensor in outgoing]
    transfers += [dist.P2POp(dist.irecv, tensor, (rank - 1) % size) for tensor in incoming]
    requests = dist.batch_isend_irecv(transfers)

    def wait() -> list[Tensor]:
        for request in requests:
            request.wait()
        return incoming

    return wait


def shards(k: Tensor, v: Tensor) -> Iterator[tuple[Tensor, Tensor, omniattn.Options | None]]:
    """Every rank's keys and values in turn, with the options that place them, if any is visible."""
    rank, size, tokens = dist.get_rank(), dist.get_world_size(), k.shape[2]
    for step in range(size):
        arrival = pass_on((k, v)) if step + 1 < size else None  # travels during this step's work
        owner = (rank - step) % size
        options = omniattn.Options(causal=True, q_offset=rank * tokens, kv_offset=owner * tokens)
        yield k, v, options if owner <= rank else None
        if arrival:
            k, v = arrival()


class RingAttention(torch.autograd.Function):
    """Takes this rank's q, k and v. Every rank has as many tokens."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = q.detach(), k.detach(), v.detach()
        parts: list[tuple[Tensor, Tensor]] = []
        for keys, values, options in shards(k, v):
            if options:
                options["out_dtype"] = "f32"  # so that the result is rounded once
                part = omniattn.attention(q, keys, values, lse=True, **options)
                parts = [omniattn.merge([*parts, part]) if parts else part]
        out, lse = parts[0][0].to(q.dtype), parts[0][1]
        ctx.save_for_backward(q, k, v, out, lse)
        return out

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v, out, lse = (tensor.detach() for tensor in ctx.saved_tensors)
        dq, dk, dv = (torch.zeros_like(tensor, dtype=torch.float32) for tensor in (q, k, v))
        for keys, values, options in shards(k, v):
            if options:
                # With the merged output and LSE, a call gives these keys' share of the gradients.
                share = omniattn.backward(
                    q, keys, values, out, lse, dout, grad_dtype="f32", **options
                )
                dq, dk, dv = dq + share.dq, dk + share.dk, dv + share.dv
            dk, dv = pass_on((dk, dv))()  # the last step brings them home
        return dq, dk, dv


def main() -> None:
    parser = argparse.ArgumentParser(description="Attention over a context on several ranks.")
    parser.add_argument("--tokens", type=int, default=512, help="in the whole context")
    parser.add_argument("--init-method", default="env://", help="such as file:///tmp/store")
    parser.add_argument("--save", metavar="PREFIX", help="writes results to PREFIX<rank>.pt")
    args = parser.parse_args()

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if args.tokens % size:
        parser.error(f"--tokens must be a multiple of the {size} ranks")
    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", size)):
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", rank)))
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, args.init_method, rank=rank, world_size=size)

    # Every rank draws the whole context, and keeps its own stretch.
    torch.manual_seed(0)
    whole = [torch.randn(1, heads, args.tokens, 32) for heads in (4, 2, 2, 4)]
    q, k, v, dout = (tensor.chunk(size, 2)[rank].to(device) for tensor in whole)
    inputs = [tensor.requires_grad_() for tensor in (q, k, v)]
    out = RingAttention.apply(*inputs)
    results = [out.detach(), *torch.autograd.grad(out, inputs, dout)]

    norms = ", ".join(f"{result.norm():.3f}" for result in results)
    print(f"rank {rank} on {backend}: the norms of out, dq, dk and dv are {norms}")
    if args.save:
        torch.save([result.cpu() for result in results], f"{args.save}{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
