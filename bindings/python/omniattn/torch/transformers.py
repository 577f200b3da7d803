"""Importing this module registers attn_implementation="omniattn" with Hugging Face transformers."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask
from transformers import MODEL_MAPPING, AttentionInterface, AttentionMaskInterface, masking_utils

from .._errors import UnsupportedError
from ._attend import attend
from ._block_mask import create_block_mask
from ._errors import TraceError
from ._functions import dense_mask

__all__ = ["NAME"]

NAME = "omniattn"

# Up to this many scores a sequence, a dense mask is small and needs no trip to the host.
_DENSE_SCORES = 1 << 20
# What only particular implementations act on, and which would change the result.
_REFUSED = ("head_mask", "cache", "indices", "block_indices")


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | BlockMask | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    for name in _REFUSED:
        if others.get(name) is not None:
            raise UnsupportedError(f'attn_implementation="{NAME}" does not take {name}')
    if others.get("output_attentions"):
        raise UnsupportedError('output_attentions needs attn_implementation="eager"')
    axes = (query.shape[:2], query.shape[2], key.shape[2])
    visible = bias = block_mask = None
    if isinstance(attention_mask, BlockMask):
        block_mask = attention_mask
    elif attention_mask is not None:
        visible, bias = dense_mask(attention_mask[..., : key.shape[2]], *axes)
    if position_bias is not None:
        bias = dense_mask(position_bias if bias is None else position_bias + bias, *axes)[1]
    # A mask has all of the pattern. Without one it is as for "sdpa": one row sees every key.
    causal = False
    if attention_mask is None and query.shape[2] > 1:
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    out = attend(
        query,
        key,
        value,
        scale=scaling,
        causal=causal,
        softcap=softcap,
        dropout=dropout,
        visible=visible,
        bias=bias,
        sinks=None if s_aux is None else s_aux.float().reshape(-1),
        block_mask=block_mask,
    )[0]
    return out.transpose(1, 2).contiguous(), None


def _takes_block_masks(config: Any) -> bool:
    """Other models may slice their mask, or compute with it."""
    return bool(getattr(MODEL_MAPPING.get(type(config), None), "_supports_flex_attn", False))


def _block_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    device: torch.device | str = "cpu",
    allow_is_causal_skip: bool = True,
    allow_is_bidirectional_skip: bool = False,
    **_: Any,
) -> BlockMask | None:
    padding = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    if padding is not None and not padding.all():
        unpadded = masking_utils.padding_mask_function(padding)
        mask_function = masking_utils.and_masks(mask_function, unpadded)
    elif mask_function is masking_utils.causal_mask_function:
        if allow_is_causal_skip and q_length > 1 and q_offset == kv_offset:
            return None
    elif mask_function is masking_utils.bidirectional_mask_function and allow_is_bidirectional_skip:
        return None
    # A static cache advances its offset in place, before the layers read the mask.
    function = masking_utils.add_offsets_to_mask_function(mask_function, int(q_offset), kv_offset)
    return create_block_mask(function, batch_size, None, q_length, kv_length, device)


def _mask(**request: Any) -> Tensor | BlockMask | None:
    if (
        not torch.compiler.is_compiling()
        and request["q_length"] * request["kv_length"] > _DENSE_SCORES
        and _takes_block_masks(request.get("config"))
    ):
        with contextlib.suppress(TraceError):
            return _block_mask(**request)
    dense: Tensor | None = masking_utils.sdpa_mask(**request)
    return dense


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, _mask)
