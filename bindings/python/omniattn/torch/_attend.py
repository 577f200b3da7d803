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
from ._launch import COMPUTE_DTYPES, Inputs, Options
from ._mask_cache import Blocks, DeviceMask
from ._trace import Traced

_PLAIN_TYPES = frozenset((Tensor, torch.nn.Parameter, type(None)))
_NO_LIMIT = 1 << 30  # PyTorch's block size for a mask that fits any lengths

_Call = tuple[Options, DeviceMask | None, int]


class _Attention(torch.autograd.Function):
    """The operators without the dispatcher, which would take longer than all the rest of a call."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Any) -> tuple[Tensor, ...]:
        options, mask, results = ctx.call = call
        view = mask.use() if mask else None
        out, lse, *maxima = _launch.forward(options, view, inputs, max(results, 2))
        ctx.save_for_backward(out, lse, *inputs)
        if results == 1:
            return (out,)
        ctx.mark_non_differentiable(*maxima)
        ctx.set_materialize_grads(False)
        return out, lse, *maxima

    @staticmethod
    def backward(
        ctx: Any, dout: Tensor | None, dlse: Tensor | None = None, _dmaxima: None = None
    ) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UnsupportedError("create_graph asks for a second derivative, which is missing")
        options, mask, _ = ctx.call
        out, lse, *inputs = ctx.saved_tensors
        view, wanted = mask.use() if mask else None, ctx.needs_input_grad[1:]
        return None, *_launch.backward(options, view, inputs, wanted, out, lse, dout, dlse)


# Function.apply only adds what torch.func needs, and those calls take the operators.
_apply = super(torch.autograd.Function, _Attention).apply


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
    if is_observed() or inputs[0].is_meta or not _PLAIN_TYPES.issuperset(map(type, inputs)):
        operator = _operators.attention if blocks is None else _operators.block_attention
        return operator(*_operators.arguments(options, blocks, inputs), max(results, 2))
    mask = None if blocks is None else _mask_cache.find(blocks, inputs[0], inputs[1], eager=True)
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs):
        return _apply((options, mask, results), *inputs)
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
        inputs = (*inputs, *[x if x.dim() else x.to(device) for x in score[1]])
    options = Options._make((*settings, None if score is None else score[0]))
    blocks = None if mask is None else Blocks(mask[0], lists, mask[1], block)
    return _run(options, blocks, inputs, results)


def _autocast(tensor: Tensor) -> Tensor:
    kind = tensor.device.type
    if (
        kind in ("cpu", "cuda")
        and torch.is_autocast_enabled(kind)
        and tensor.dtype in COMPUTE_DTYPES
    ):
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor


def _lists(block_mask: BlockMask, query: Tensor, key: Tensor) -> tuple[Tensor, ...]:
    if not isinstance(block_mask, BlockMask):
        raise TypeError(f"block_mask must be a BlockMask, but is a {type(block_mask).__name__}")
    counts, indices = block_mask.kv_num_blocks, block_mask.kv_indices
    batch, heads, q_len, _ = query.shape
    own = counts.shape
    own_batch, own_heads, _ = own if len(own) == 3 else (1, 1, *own)[-3:]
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
    if torch._C._is_any_autocast_enabled():
        query, key, value = _autocast(query), _autocast(key), _autocast(value)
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
