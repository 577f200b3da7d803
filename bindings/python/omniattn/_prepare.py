"""Turns a call's arguments into a Call, with the plan that they need.

Keywords are the fields of the C structs. Those that follow from the tensors are worked out, and
None means a field's default. A Call's addresses come in the order of the tensors' keywords.
"""

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

from . import _abi as abi
from ._call import Call, Slot
from ._descriptors import describe, expression_inputs, field_types, tensor, text
from ._device import Device
from ._errors import InvalidArgumentError
from ._mask_view import MaskView, MovableView
from ._plan import declare
from ._tensor import Tensor, alignment

Fields = dict[str, Any]

_FORWARD = field_types(abi.oa_forward_args)
_BACKWARD = field_types(abi.oa_backward_args)
_RESULTS = ("out", "lse", "row_max")
_GRADIENTS = ("dq", "dk", "dv", "dbias", "dsinks")


def _given(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value is not None}


def _rows(fields: Fields, name: str) -> Tensor:
    rows: Tensor = fields[name]
    if len(rows.shape) != 4:
        raise InvalidArgumentError(
            f"{name} has the shape {rows.shape}, but must be [batch, heads, tokens, dim]"
        )
    if rows.shape[1] == 0 or rows.shape[3] == 0:  # which a plan would take for a default
        raise InvalidArgumentError(f"{name} has the shape {rows.shape}, with no head or no column")
    return rows


def _layout(fields: Fields, q: Tensor, k: Tensor, v: Tensor) -> Fields:
    return {
        "dtype": q.dtype,
        "k_dtype": k.dtype,
        "v_dtype": v.dtype,
        "q_heads": q.shape[1],
        "kv_heads": k.shape[1],
        "qk_dim": q.shape[3],
        "v_dim": v.shape[3],
        "packed": "q_starts" in fields,
        "page_size": k.shape[2] if "page_table" in fields else None,
    }


def _lengths(fields: Fields) -> tuple[int, int, int]:
    """The sequences, and the most rows and keys that one has."""
    q, k = fields["q"], fields["k"]
    batch = sum(fields["q_starts"].shape[:1]) - 1 if "q_starts" in fields else q.shape[0]
    pages = sum(fields["page_table"].shape[-1:]) if "page_table" in fields else 1
    return batch, fields.get("max_q_len", q.shape[2]), fields.get("max_kv_len", pages * k.shape[2])


def _hint(length: int) -> int:
    """Nearby lengths share a hint, and so a plan.

    It stays within the length's power of two, by which tiles are chosen, and its half octave, by
    which tuned settings are found.
    """
    if length <= 1:
        return 1
    half_octave = round(2 * math.log2(length))
    return min(1 << (length - 1).bit_length(), int(2 ** ((half_octave + 0.5) / 2)))


def _structure(fields: Fields) -> Fields:
    """The plan's fields that forward and backward share."""
    q, k, v, out = (_rows(fields, name) for name in ("q", "k", "v", "out"))
    inputs = fields.get("score_inputs", {})
    desc = _layout(fields, q, k, v) | {
        "out_dtype": out.dtype,
        "bias_dtype": fields["bias"].dtype if "bias" in fields else None,
        "window": "window_left" in fields or "window_right" in fields,
        "softcap": "softcap" in fields,
        "alibi": "alibi_slopes" in fields,
        "sinks": "sinks" in fields,
        "dropout": "dropout" in fields,
        "mask": "mask" in fields,
        "alignment": alignment(q, k, v, out, *map(fields.get, ("dout", "dq", "dk", "dv"))),
        "score_inputs": tuple([declare(name, value) for name, value in inputs.items()]),
    }
    if "mask" in fields:
        desc["mask_block_q"], desc["mask_block_kv"] = fields["mask"].block
    # Hints choose tiles, and so they would let the other sequences change a sequence's bits.
    if not fields.get("batch_invariant"):
        names = ("typical_batch", "typical_q_len", "typical_kv_len")
        desc |= zip(names, map(_hint, _lengths(fields)), strict=True)
    return desc


def _plan_options(fields: Fields) -> Fields:
    return {
        name: value
        for name, value in fields.items()
        if name not in _FORWARD and name not in _BACKWARD
    }


def _forward_passes(fields: Fields) -> int | None:
    """Only the passes in use are compiled."""
    if "kernel" in fields:
        return None
    if _lengths(fields)[1] <= abi.OA_MAX_DECODE_ROWS:
        return abi.OA_PASS_DECODE
    return abi.OA_PASS_FORWARD if "q_starts" in fields else abi.OA_PASS_PREFILL


def _forward_args(fields: Fields) -> abi.oa_forward_args:
    plain = {name: value for name, value in fields.items() if name in _FORWARD and name != "mask"}
    if inputs := plain.pop("score_inputs", None):
        plain |= {"score_inputs": expression_inputs(inputs), "score_input_count": len(inputs)}
    return describe(abi.oa_forward_args, **plain)


def _slots(
    fields: Fields, forward: abi.oa_forward_args, backward: abi.oa_backward_args | None
) -> list[Slot]:
    results = _RESULTS if backward is None else _GRADIENTS
    kept = "q_starts" in fields or bool(fields.get("accumulate"))  # results are changed in part
    slots = []
    for name, value in fields.items():
        if isinstance(value, Tensor):
            field = getattr(forward if name in _FORWARD else backward, name)
            slots.append(Slot(name, value, field, name in results, kept or name not in results))
        elif isinstance(value, MaskView):
            movable = MovableView(value.layout)
            movable.address = value.address
            forward.mask = ctypes.pointer(movable.view)
            slots.append(Slot(name, Tensor(value.address, "u8", (value.size,), (1,)), movable))
        elif name == "score_inputs":
            for index, (key, item) in enumerate(value.items()):
                if isinstance(item, Tensor):
                    slots.append(Slot(f"{name}.{key}", item, forward.score_inputs[index].tensor))
        elif name == "score_gradients" and backward is not None:
            for index, (key, item) in enumerate(value.items()):
                field = backward.score_gradients[index].gradient
                slots.append(Slot(f"{name}.{key}", item, field, True, kept))
    return slots


def _call(
    device: Device,
    fields: Fields,
    desc: Fields,
    forward: abi.oa_forward_args,
    backward: abi.oa_backward_args | None = None,
) -> Call:
    plan = device._plan(**desc | _plan_options(fields))
    name, args = ("oa_forward", forward) if backward is None else ("oa_backward", backward)
    return Call(device, plan, name, args, _slots(fields, forward, backward), forward)


def forward(device: Device, /, **fields: Any) -> Call:
    """Takes the fields of oa_forward_args, and those of oa_plan_desc that are not implied.

    `mask` is a MaskView, and `score_inputs` maps names to tensors and scalars.
    """
    fields = _given(fields)
    desc = _structure(fields) | {"passes": _forward_passes(fields)}
    return _call(device, fields, desc, _forward_args(fields))


def backward(device: Device, /, **fields: Any) -> Call:
    """Takes what `forward` does, and the fields of oa_backward_args.

    `score_gradients` maps names to tensors. The mask needs its lists by column.
    """
    fields = _given(fields)
    gradients: Mapping[str, Tensor] = fields.get("score_gradients", {})
    forward_args = _forward_args(fields)
    plain = {name: value for name, value in fields.items() if name in _BACKWARD}
    entries = [
        abi.oa_score_gradient(text(name, name), tensor(name, value))
        for name, value in gradients.items()
    ]
    plain["score_gradients"] = (abi.oa_score_gradient * len(entries))(*entries) if entries else None
    args = describe(
        abi.oa_backward_args,
        forward=ctypes.pointer(forward_args),
        score_gradient_count=len(entries),
        **plain,
    )
    desc = _structure(fields)
    batch, q_len, kv_len = _lengths(fields)
    scores = (batch, desc["q_heads"], q_len, kv_len)
    sums_bias = "dbias" in fields and fields["dbias"].shape != scores
    desc |= {
        "passes": abi.OA_PASS_BACKWARD,
        "bias_gradient": "dbias" in fields,
        "score_gradients": tuple(gradients),
        "broadcast_atomics": sums_bias or bool(gradients),
    }
    return _call(device, fields, desc, forward_args, args)


def merge(
    device: Device, parts: Sequence[tuple[Tensor, Tensor]], out: Tensor, lse: Tensor | None
) -> Call:
    """Each part is an output and its LSE. Addresses come in the order of the parameters."""
    rows = _rows({"out": out}, "out")
    plan = device._plan(
        dtype=rows.dtype,
        q_heads=rows.shape[1],
        qk_dim=rows.shape[3],
        alignment=alignment(out, *(part[0] for part in parts)),
        passes=abi.OA_PASS_MERGE,
    )
    entries = (abi.oa_partial * len(parts))()
    args = describe(abi.oa_merge_args, parts=entries, part_count=len(parts))
    slots = []
    for index, (entry, part) in enumerate(
        [*zip(entries, parts, strict=True), (args.result, (out, lse))]
    ):
        written = index == len(parts)
        for name, value in zip(("out", "lse"), part, strict=True):
            if value is not None:
                label = name if written else f"parts[{index}].{name}"
                setattr(entry, name, tensor(label, value))
                slots.append(Slot(label, value, getattr(entry, name), written, not written))
    return Call(device, plan, "oa_merge", args, slots)


def kv_append(device: Device, /, *, ring: bool = False, **fields: Any) -> Call:
    """Takes the fields of oa_kv_append_args."""
    fields = _given(fields)
    new_k, k = _rows(fields, "new_k"), _rows(fields, "k")
    v = _rows(fields, "v") if "v" in fields else k
    plan = device._plan(
        **_layout(fields, new_k, k, v),
        ring=ring,
        alignment=alignment(new_k, fields.get("new_v"), k, v),
        passes=abi.OA_PASS_KV_APPEND,
    )
    args = describe(abi.oa_kv_append_args, **fields)
    written = ("k", "v", "k_scale", "v_scale") if fields.get("write_scales") else ("k", "v")
    slots = [
        Slot(name, value, getattr(args, name), name in written)
        for name, value in fields.items()
        if isinstance(value, Tensor)
    ]
    return Call(device, plan, "oa_kv_append", args, slots)
