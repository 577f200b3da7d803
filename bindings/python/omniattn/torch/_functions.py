"""PyTorch's two attention functions."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import CausalBias, CausalVariant
from torch.nn.attention.flex_attention import AuxOutput, AuxRequest, BlockMask

from .._errors import InvalidArgumentError, UnsupportedError
from ._attend import attend
from ._launch import COMPUTE_DTYPES


def _shapes(query: Tensor, key: Tensor, value: Tensor) -> str:
    shapes = [tuple(x.shape) for x in (query, key, value)]
    return f"query, key and value have the shapes {shapes[0]}, {shapes[1]} and {shapes[2]}"


def _broadcast(problem: Callable[[], str], *shapes: Sequence[int]) -> list[int]:
    result = [1] * max([len(shape) for shape in shapes])
    for shape in shapes:
        for axis in range(-len(shape), 0):
            if result[axis] == 1:
                result[axis] = shape[axis]
            elif shape[axis] != 1 and shape[axis] != result[axis]:
                raise InvalidArgumentError(problem())
    return result


def _with_four_axes(tensor: Tensor, batch: Sequence[int], heads: int) -> Tensor:
    """All before the heads becomes one axis, which copies only where strides cannot say it."""
    rows = tensor.shape[-2:]
    return tensor.expand(*batch, heads, *rows).reshape(math.prod(batch), heads, *rows)


def _regular(
    query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool
) -> tuple[Tensor, Tensor, Tensor, list[int]]:
    """The three as the library takes them, and the leading axes of the result."""
    operands = (query, key, value)
    if min([x.dim() for x in operands]) < 2:
        raise InvalidArgumentError(f"{_shapes(*operands)}, but need two axes or more")
    heads, k_heads, v_heads = (x.shape[-3] if x.dim() > 2 else 1 for x in operands)
    batch = _broadcast(
        lambda: f"{_shapes(*operands)}, whose leading axes do not broadcast",
        *[x.shape[:-3] for x in operands],
    )
    if enable_gqa and k_heads and v_heads and heads % k_heads == 0 and heads % v_heads == 0:
        kv_heads = k_heads if k_heads == v_heads else math.lcm(k_heads, v_heads)
        key, value = (
            x if own in (1, kv_heads) else x.repeat_interleave(kv_heads // own, -3)
            for x, own in ((key, k_heads), (value, v_heads))
        )
    else:
        advice = "do not divide the query's" if enable_gqa else "differ; see enable_gqa"
        heads, kv_heads = (
            _broadcast(lambda: f"{_shapes(*operands)}, whose heads {advice}", *counts)[0]
            for counts in (([heads], [k_heads], [v_heads]), ([k_heads], [v_heads]))
        )
    leading = [*batch, heads] if max([x.dim() for x in operands]) > 2 else []
    key, value = (_with_four_axes(x, batch, kv_heads) for x in (key, value))
    return _with_four_axes(query, batch, heads), key, value, leading


def _is_regular(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> bool:
    q, k, v = query.shape, key.shape, value.shape
    if not len(q) == len(k) == len(v) == 4:
        return False
    heads_fit = q[1] == k[1] or (enable_gqa and k[1] > 0 and q[1] % k[1] == 0)
    return q[0] == k[0] == v[0] and k[1] == v[1] and heads_fit


def dense_mask(
    mask: Tensor, leading: Sequence[int], q_len: int, kv_len: int
) -> tuple[Tensor | None, Tensor | None]:
    """An attn_mask with four axes, as either the visible keys or the bias."""
    scores = (*leading, q_len, kv_len)
    if mask.dim() > len(scores) or any(
        own != 1 and own != size for own, size in zip(mask.shape[::-1], scores[::-1], strict=False)
    ):
        raise InvalidArgumentError(
            f"attn_mask has the shape {tuple(mask.shape)}, which does not broadcast to {scores}"
        )
    if mask.dim() != 4 or len(scores) != 4:
        mask = mask[(None,) * (max(len(scores), 4) - mask.dim())]
        shared = all(size == 1 for size in mask.shape[:-3])
        mask = _with_four_axes(mask, mask.shape[:-3] if shared else leading[:-1], mask.shape[-3])
    if mask.dtype == torch.bool:
        return mask, None
    if mask.dtype not in COMPUTE_DTYPES:
        raise UnsupportedError(
            f"attn_mask is {mask.dtype}, but must be bool, float32, float16 or bfloat16"
        )
    return None, mask


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """torch.nn.functional's function of this name."""
    if not 0 <= dropout_p <= 1:
        raise InvalidArgumentError(f"dropout_p is {dropout_p}, but must be from 0 to 1")
    leading: Sequence[int] | None = None
    if not _is_regular(query, key, value, enable_gqa):
        query, key, value, leading = _regular(query, key, value, enable_gqa)
    visible = bias = None
    q_offset = 0
    if isinstance(attn_mask, CausalBias):
        lengths = (query.shape[2], key.shape[2])
        if is_causal or (attn_mask.seq_len_q, attn_mask.seq_len_kv) != lengths:
            raise InvalidArgumentError(
                f"a CausalBias needs the lengths {lengths}, and no is_causal"
            )
        is_causal = True
        q_offset = lengths[1] - lengths[0] if attn_mask.variant == CausalVariant.LOWER_RIGHT else 0
    elif attn_mask is not None:
        axes = query.shape[:2] if leading is None else leading
        visible, bias = dense_mask(attn_mask, axes, query.shape[2], key.shape[2])
    out = attend(
        query,
        key,
        value,
        scale=scale,
        causal=is_causal,
        q_offset=q_offset,
        dropout=0.0 if dropout_p == 1 else dropout_p,
        visible=visible,
        bias=bias,
    )[0]
    if dropout_p == 1:
        out = out * 0
    return out if leading is None else out.reshape(*leading, *out.shape[2:])


def _natural(base_two: Tensor) -> Tensor:
    """The library's logarithms are base 2. Autograd takes a gradient the other way."""
    return base_two * math.log(2)


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor] | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Mapping[str, Any] | None = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Tensor | tuple[Tensor, Tensor] | tuple[Tensor, AuxOutput]:
    """PyTorch's function of this name. `kernel_options` tune Triton's kernels, and are ignored."""
    if return_lse and return_aux is not None:
        raise InvalidArgumentError("return_lse and return_aux are both given; keep return_aux")
    if not _is_regular(query, key, value, enable_gqa):
        if query.dim() != 4 or key.dim() != 4 or value.dim() != 4:
            raise InvalidArgumentError("query, key and value must be [batch, heads, tokens, dim]")
        query, key, value, _ = _regular(query, key, value, enable_gqa)
    lse, maxima = (return_lse, False) if return_aux is None else return_aux
    results = attend(
        query,
        key,
        value,
        scale=scale,
        score_mod=score_mod,
        block_mask=block_mask,
        results=3 if maxima else 2 if lse else 1,
    )
    if return_aux is not None:
        return results[0], AuxOutput(
            _natural(results[1]) if lse else None, _natural(results[2]) if maxima else None
        )
    return (results[0], _natural(results[1])) if lse else results[0]
