"""One differentiable call, which the public functions all make."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.attention.flex_attention import BlockMask

from .._errors import InvalidArgumentError, UnsupportedError
from . import _launch, _mask_cache, _operators
from ._dynamo import Function, tracing
from ._launch import Inputs, Options
from ._mask_cache import Blocks, DeviceMask
from ._trace import Traced

_COMPUTE_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_NO_LIMIT = 1 << 30  # PyTorch's block size for a mask that fits any lengths


class _Attention(torch.autograd.Function):
    """The operators without the dispatcher, which would take longer than all the rest of a call."""

    @staticmethod
    def forward(
        ctx: Any, options: Options, mask: DeviceMask | None, results: int, *inputs: Any
    ) -> tuple[Tensor, ...]:
        outputs = _launch.forward(options, mask.use() if mask else None, inputs, results)
        ctx.call = options, mask
        ctx.save_for_backward(*outputs[:2], *inputs)
        ctx.mark_non_differentiable(*outputs[2:])
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UnsupportedError(
                "attention has no second derivative, which create_graph asks for"
            )
        options, mask = ctx.call
        out, lse, *inputs = ctx.saved_tensors
        dout = torch.zeros_like(out) if gradients[0] is None else gradients[0]
        view, wanted = mask.use() if mask else None, ctx.needs_input_grad[3:]
        found = _launch.backward(options, view, inputs, wanted, out, lse, dout, gradients[1])
        return None, None, None, *found


def is_observed() -> bool:
    """Whether a compiler, a tracer or a dispatch mode needs to see operators."""
    return (
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def _run(options: Options, blocks: Blocks | None, inputs: Inputs, results: int) -> Sequence[Tensor]:
    if forward_ad._current_level >= 0 and any(
        x is not None and forward_ad.unpack_dual(x).tangent is not None for x in inputs
    ):
        raise UnsupportedError("attention has no forward-mode derivative")
    direct, differentiable = not is_observed() and not inputs[0].is_meta, False
    for tensor in inputs:
        if tensor is not None:
            direct = direct and type(tensor) in _PLAIN_TYPES
            differentiable = differentiable or tensor.requires_grad
    with_lse = max(results, 2)  # backward needs it
    if not direct:
        operator = _operators.attention if blocks is None else _operators.block_attention
        outputs: Sequence[Tensor] = operator(
            *_operators.arguments(options, blocks, inputs), with_lse
        )
        return outputs
    mask = blocks and _mask_cache.find(blocks, inputs[0], inputs[1], eager=True)
    if differentiable and torch.is_grad_enabled():
        outputs = _Attention.apply(options, mask, with_lse, *inputs)
        return outputs
    return _launch.forward(options, mask.use() if mask else None, inputs, results)


@tracing
def _run_traced(
    score: Traced | None,
    mask: Traced | None,
    settings: tuple[Any, ...],
    inputs: Inputs,
    lists: Sequence[Tensor],
    block: tuple[int, int],
    results: int,
) -> Sequence[Tensor]:
    if score is not None:
        device = inputs[0].device
        # As elsewhere in PyTorch, a tensor of rank 0 may be on the CPU.
        inputs = (*inputs, *[x if x.dim() else x.to(device) for x in score.tensors])
    options = Options._make((*settings, score and score.program))
    blocks = mask and Blocks(mask.program, lists, mask.tensors, block)
    return _run(options, blocks, inputs, results)


def _in_compute_dtype(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    device_type = "cuda" if query.is_cuda else "cpu"
    if torch.is_autocast_enabled(device_type):
        dtype = torch.get_autocast_dtype(device_type)
        query, key, value = (
            x.to(dtype) if x.dtype in _COMPUTE_DTYPES else x for x in (query, key, value)
        )
    dtype = query.dtype
    if key.dtype != dtype or value.dtype != dtype:
        raise InvalidArgumentError(
            f"query, key and value are {dtype}, {key.dtype} and {value.dtype}, not of one dtype"
        )
    if dtype not in _COMPUTE_DTYPES:
        raise UnsupportedError(f"query is {dtype}, but must be float32, float16 or bfloat16")
    return query, key, value


def _lists(block_mask: BlockMask, query: Tensor, key: Tensor) -> tuple[Tensor, ...]:
    if not isinstance(block_mask, BlockMask):
        raise TypeError(f"block_mask must be a BlockMask, but is a {type(block_mask).__name__}")
    counts, indices = block_mask.kv_num_blocks, block_mask.kv_indices
    batch, heads, q_len, _ = query.shape
    own_batch, own_heads = (1, 1, *counts.shape)[-3:-1]
    own_q_len, own_kv_len = block_mask.seq_lengths
    if (
        (own_batch != 1 and own_batch != batch)
        or (own_heads != 1 and own_heads != heads)
        or (
            (own_q_len != q_len or own_kv_len != key.shape[2])
            and block_mask.BLOCK_SIZE[0] != _NO_LIMIT
        )
    ):
        raise InvalidArgumentError(
            f"block_mask has the shape {block_mask.shape}, but must have "
            f"{(batch, heads, q_len, key.shape[2])}, or 1 for either of the first two"
        )
    full_counts, full_indices = block_mask.full_kv_num_blocks, block_mask.full_kv_indices
    if full_counts is None or full_indices is None:
        return counts, indices
    return counts, indices, full_counts, full_indices


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    scale: float | None = None,
    causal: bool = False,
    q_offset: int = 0,
    softcap: float | None = None,
    dropout: float = 0.0,
    visible: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    score_mod: Function = None,
    block_mask: BlockMask | None = None,
    results: int = 1,
) -> Sequence[Tensor]:
    """At least `results` of the output, the base-2 LSE and the base-2 row maximum."""
    query, key, value = _in_compute_dtype(query, key, value)
    # Drawn on the device, so that it follows checkpointing's saved state and a CUDA graph's replay.
    seed = torch.randint(2**63 - 1, (1,), device=query.device) if dropout else None
    settings = (None if scale is None else float(scale), causal, q_offset, softcap, dropout)
    inputs = (query, key, value, visible, bias, sinks, seed)
    if score_mod is None and block_mask is None:
        return _run(Options(*settings), None, inputs, results)
    mask_mod, lists, block = None, (), (0, 0)
    if block_mask is not None:
        lists = _lists(block_mask, query, key)
        mask_mod, block = block_mask.mask_mod, tuple(block_mask.BLOCK_SIZE)
    outputs: Sequence[Tensor] = _run_traced(
        score_mod, mask_mod, query.device, settings, inputs, lists, block, results
    )
    return outputs
