"""The custom operators, which are what compilers, tracers and dispatch modes see.

`block_attention` is `attention` with a BlockMask. It may read tensors on the host, so it is a
separate operator that stays out of CUDA graphs.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _launch, _mask_cache
from ._launch import CAPTURED, Inputs, Options
from ._mask_cache import Blocks
from ._translate import Program

_SHARED = (
    "Tensor query, Tensor key, Tensor value, Tensor? visible, Tensor? bias, Tensor? sinks, "
    "Tensor? seed, Tensor[] score_tensors, Tensor[] lists, Tensor[] mask_tensors, "
    "float? scale, bool causal, SymInt q_offset, float? softcap, float dropout, "
    "str score, SymInt[] score_integers, float[] score_floats, "
    "str mask, SymInt[] mask_integers, float[] mask_floats, SymInt[] geometry"
)
_SHARED_COUNT = _SHARED.count(",") + 1
_FORWARD = f"({_SHARED}, int results) -> Tensor[]"
_BACKWARD = (
    f"({_SHARED}, bool[] wanted, Tensor out, Tensor lse, Tensor? dout, Tensor? dlse) -> Tensor[]"
)


def _spread(program: Program | None) -> tuple[str, list[int], list[float]]:
    lines, integers, floats = program or ("", (), ())
    return lines, list(integers), list(floats)


def _gather(lines: str, integers: Sequence[int], floats: Sequence[float]) -> Program | None:
    return (lines, tuple(integers), tuple(floats)) if lines else None


def arguments(options: Options, blocks: Blocks | None, inputs: Inputs) -> tuple[Any, ...]:
    """Those that forward and backward share."""
    mask, lists, captured, geometry = (None, (), (), ()) if blocks is None else blocks
    named = (*inputs, None, None, None, None)[:CAPTURED]
    return (
        *(*named, list(inputs[CAPTURED:]), list(lists), list(captured)),
        *(*options[0], *_spread(options[1]), *_spread(mask), list(geometry)),
    )


def _inputs(args: Sequence[Any]) -> Inputs:
    return (*args[:CAPTURED], *args[CAPTURED])


def _parse(args: Sequence[Any]) -> tuple[Options, Blocks | None, Inputs]:
    lists, captured, *rest = args[CAPTURED + 1 : _SHARED_COUNT]
    settings, score, mask, geometry = rest[:5], _gather(*rest[5:8]), _gather(*rest[8:11]), rest[11]
    blocks = None if mask is None else (mask, lists, captured, tuple(geometry))
    return (tuple(settings), score), blocks, _inputs(args)


def _run(function: Any, args: Sequence[Any], *rest: Any) -> Any:
    options, blocks, inputs = _parse(args)
    mask = None if blocks is None else _mask_cache.find(blocks, inputs[0], inputs[1], eager=False)
    return function(options, mask.use() if mask else None, inputs, *rest)


def _forward(*args: Any) -> Any:
    return _run(_launch.forward, args, args[-1])


def _backward(*args: Any) -> list[Tensor]:
    wanted, *rest = args[_SHARED_COUNT:]
    return [x for x in _run(_launch.backward, args, tuple(wanted), *rest) if x is not None]


def _fake_forward(*args: Any) -> list[Tensor]:
    query, _, value = args[:3]
    return _launch.allocate(_launch.forward_layouts(query, value)[: args[-1]], query.device)


def _fake_backward(*args: Any) -> list[Tensor]:
    inputs, wanted = _inputs(args), args[_SHARED_COUNT]
    layouts = [_launch.gradient_layout(at, x) for at, x in enumerate(inputs) if wanted[at]]
    return _launch.allocate(layouts, inputs[0].device)


def _save(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:
    ctx.options, blocks, tensors = _parse(inputs)
    lists, captured = inputs[CAPTURED + 1 : CAPTURED + 3]
    ctx.mask, ctx.list_count = blocks and (blocks[0], blocks[3]), len(lists)
    ctx.wanted = [x is not None and x.requires_grad for x in tensors]
    ctx.save_for_backward(*output[:2], *tensors, *lists, *captured)
    ctx.mark_non_differentiable(*output[2:])
    ctx.set_materialize_grads(False)


def _is_tensor_list(argument: object) -> bool:
    """Autograd wants a list of gradients for such an argument, and takes any empty list for one."""
    return isinstance(argument, list) and all(isinstance(x, Tensor) for x in argument)


def _define(name: str, tags: Sequence[torch.Tag]) -> Any:
    def operator(suffix: str, function: Any, schema: str) -> Any:
        define = torch.library.custom_op
        return define(
            f"omniattn::{name}{suffix}", function, mutates_args=(), schema=schema, tags=tags
        )

    forward = operator("", _forward, _FORWARD)
    backward = operator("_backward", _backward, _BACKWARD)

    def differentiate(ctx: Any, gradients: list[Tensor | None]) -> tuple[Any, ...]:
        out, lse, *saved = ctx.saved_tensors
        inputs, others = saved[: len(ctx.wanted)], saved[len(ctx.wanted) :]
        lists, captured = others[: ctx.list_count], others[ctx.list_count :]
        blocks = ctx.mask and (ctx.mask[0], lists, captured, ctx.mask[1])
        shared = arguments(ctx.options, blocks, inputs)
        results = iter(backward(*shared, ctx.wanted, out, lse, *gradients[:2]))
        found = [next(results) if needed else None for needed in ctx.wanted]
        rest = [[None] * len(x) if _is_tensor_list(x) else None for x in shared[CAPTURED + 1 :]]
        return (*found[:CAPTURED], found[CAPTURED:], *rest, None)

    forward.register_fake(_fake_forward)
    backward.register_fake(_fake_backward)
    forward.register_autograd(differentiate, setup_context=_save)
    return forward


attention = _define("attention", ())
block_attention = _define("block_attention", (torch.Tag.cudagraph_unsafe,))
