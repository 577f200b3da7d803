"""Makes the objects that compile. Arguments are hashable, so that a device can keep the results."""

from ctypes import c_char_p
from typing import Any

from . import _abi as abi
from ._descriptors import Input, describe, expression_inputs, scalar_dtype, text
from ._library import Handle, create
from ._tensor import Tensor

# A score input's name, dtype and rank, which is None for a scalar.
Declaration = tuple[str, str, int | None]

_SCALARS: dict[str, Input] = {"bool": False, "i32": 0, "f32": 0.0}


def declare(name: str, value: Input) -> Declaration:
    if isinstance(value, Tensor):
        return name, value.dtype, len(value.shape)
    return name, scalar_dtype(value), None


def make_plan(
    device: Handle,
    /,
    score_inputs: tuple[Declaration, ...] = (),
    score_gradients: tuple[str, ...] = (),
    **fields: Any,
) -> Handle:
    inputs = {
        name: _SCALARS[dtype] if rank is None else Tensor.contiguous(0, dtype, (1,) * rank)
        for name, dtype, rank in score_inputs
    }
    names = [text("the name of a gradient", name) for name in score_gradients]
    desc = describe(
        abi.oa_plan_desc,
        score_inputs=expression_inputs(inputs) if inputs else None,
        score_input_count=len(inputs),
        score_gradients=(c_char_p * len(names))(*names) if names else None,
        score_gradient_count=len(names),
        **fields,
    )
    return create("oa_plan_create", device, desc, destroy="oa_plan_destroy", parent=device)


def make_converter(device: Handle, /, **fields: Any) -> Handle:
    desc = describe(abi.oa_mask_converter_desc, **fields)
    destroy = "oa_mask_converter_destroy"
    return create("oa_mask_converter_create", device, desc, destroy=destroy, parent=device)
