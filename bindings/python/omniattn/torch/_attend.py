"""One differentiable call, which the public functions all make."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _any_requires_grad,
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn.attention.flex_attention import BlockMask

from .._errors import UnsupportedError
from . import _launch, _mask_cache, _operators
from ._dynamo import Function, tracing
from ._launch import COMPUTE_DTYPES, Inputs, Options
from ._mask_cache import DeviceMask, Geometry
from ._trace import Traced

_PLAIN_TYPES = frozenset((Tensor, torch.nn.Parameter, type(None)))

_Call = tuple[Options, DeviceMask | None, int]


class _Attention(torch.autograd.Function):
    """The operators without the dispatcher, which would take longer than all the rest of a call."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Any) -> tuple[Tensor, ...]:
        options, mask, results = ctx.call = call
        view = mask.use() if mask else None
        outputs = _launch.forward(options, view, inputs, 3 if results == 3 else 2)
        ctx.save_for_backward(outputs[0], outputs[1], *inputs)
        if results == 1:
            return (outputs[0],)
        ctx.mark_non_differentiable(*outputs[2:])
        ctx.set_materialize_grads(False)
        return tuple(outputs)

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
        is_dynamo_compiling()
        or _len_torch_dispatch_stack() > 0
        or _are_functorch_transforms_active()
        or _is_tracing()
    )


def _run(
    score: Traced | None,
    mask: Traced | None,
    settings: tuple[Any, ...],
    inputs: Inputs,
    lists: Sequence[Tensor],
    geometry: Geometry,
    results: int,
) -> Sequence[Tensor]:
    query = inputs[0]
    options: Options = (settings, None if score is None else score[0])
    if score is not None:
        # As elsewhere in PyTorch, a tensor of rank 0 may be on the CPU.
        inputs = (*inputs, *[x if x.ndim else x.to(query.device) for x in score[1]])
    blocks = None if mask is None else (mask[0], lists, mask[1], geometry)
    if forward_ad._current_level >= 0 and any(
        x is not None and forward_ad.unpack_dual(x).tangent is not None for x in inputs
    ):
        raise UnsupportedError("attention has no forward-mode derivative")
    if is_observed() or query.is_meta or not _PLAIN_TYPES.issuperset(map(type, inputs)):
        operator = _operators.attention if blocks is None else _operators.block_attention
        return operator(*_operators.arguments(options, blocks, inputs), max(results, 2))
    built = None if blocks is None else _mask_cache.find(blocks, query, inputs[1], eager=True)
    if torch.is_grad_enabled() and _any_requires_grad(*inputs):
        return _apply((options, built, results), *inputs)
    return _launch.forward(options, built.use() if built else None, inputs, results)


_trace_and_run = tracing(_run)


def _autocast(tensor: Tensor) -> Tensor:
    kind = tensor.device.type
    if (
        kind in ("cpu", "cuda")
        and torch.is_autocast_enabled(kind)
        and tensor.dtype in COMPUTE_DTYPES
    ):
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor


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
    if _is_any_autocast_enabled():
        query, key, value = _autocast(query), _autocast(key), _autocast(value)
    # Drawn on the device, so that it follows checkpointing's saved state and a CUDA graph's replay.
    seed = torch.randint(2**63 - 1, (1,), device=query.device) if dropout else None
    settings = (None if scale is None else float(scale), causal, q_offset, softcap, dropout)
    inputs: Inputs = (query, key, value)
    if dropout or not (visible is None and bias is None and sinks is None and score_mod is None):
        inputs = (query, key, value, visible, bias, sinks, seed)
    if block_mask is None:
        if score_mod is None:
            return _run(None, None, settings, inputs, (), (), results)
        return _trace_and_run(score_mod, None, query.device, settings, inputs, (), (), results)
    if not isinstance(block_mask, BlockMask):
        raise TypeError(f"block_mask must be a BlockMask, but is a {type(block_mask).__name__}")
    lists: tuple[Any, ...] = (block_mask.kv_num_blocks, block_mask.kv_indices)
    if block_mask.full_kv_indices is not None:
        lists += (block_mask.full_kv_num_blocks, block_mask.full_kv_indices)
    geometry = (*block_mask.BLOCK_SIZE, *block_mask.seq_lengths)
    return _trace_and_run(
        score_mod, block_mask.mask_mod, query.device, settings, inputs, lists, geometry, results
    )
