"""Merging partial results, and appending to a KV cache."""

from collections.abc import Iterable
from typing import Any, TypeVar

from . import _abi as abi
from . import _prepare
from ._array import Array, gpu_of, view, with_rank
from ._descriptors import flag
from ._device import Device
from ._errors import InvalidArgumentError
from ._operands import Operands, operands_like
from ._options import CacheDtype, ComputeDtype
from ._sequences import Sequences
from ._storage import activations, choice, four_axes, kv_dtypes, reinterpreted, result_dtype
from ._tensor import COMPUTE_DTYPES

ArrayT = TypeVar("ArrayT")


def merge(
    parts: Iterable[tuple[ArrayT, ArrayT]],
    *,
    device: str | Device | None = None,
    out_dtype: ComputeDtype | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Attention over all the keys, from the output and base-2 LSE over each disjoint share."""
    parts = list(parts)
    if not parts:
        raise InvalidArgumentError("parts is empty")
    with operands_like("parts[0].out", parts[0][0], device) as operands:
        first = operands.rows("parts[0].out", parts[0][0])
        shape = first.tensor.shape
        dtype = choice("out_dtype", out_dtype, COMPUTE_DTYPES) or result_dtype(first)
        pending = []
        for index, (out, lse) in enumerate(parts):
            name = f"parts[{index}].out"
            rows = activations(operands, name, four_axes(name, operands.rows(name, out)), None)
            name = f"parts[{index}].lse"
            sums = with_rank(name, operands.keep(operands.cast(name, lse, "f32")), 3)
            pending.append((operands.keep(rows), sums))
        while True:
            group, pending = pending[: abi.OA_MAX_MERGE_PARTS], pending[abi.OA_MAX_MERGE_PARTS :]
            merged = operands.result(shape, "f32" if pending else dtype)
            total = operands.result(shape[:-1], "f32")
            result = with_rank("out", merged.tensor, 4), with_rank("lse", total.tensor, 3)
            operands.send(_prepare.merge(operands.device, group, *result))
            if not pending:
                return merged.value(), total.value()
            pending.insert(0, result)


def _written(operands: Operands, name: str, value: Any) -> Array:
    """The caller's own memory, and never a copy."""
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"{name} is written, so it must be an array, but is {type(value).__name__}")
    if gpu_of(name, value) is not None and not operands.in_place:
        raise InvalidArgumentError(
            f"{name} is a CUDA array, which {operands.device.id} cannot write"
        )
    array = operands.rows(name, value) if operands.in_place else view(name, value)
    if not array.writable or not operands.framework.is_mutable:
        raise InvalidArgumentError(f"{name} is written, but is read-only")
    return array


def kv_append(
    new_k: Any,
    new_v: Any,
    k: Any,
    v: Any,
    *,
    kv_lens: Any,
    device: str | Device | None = None,
    kv_dtype: CacheDtype | tuple[CacheDtype, CacheDtype] | None = None,
    k_scale: Any = None,
    v_scale: Any = None,
    write_scales: bool = False,
    page_table: Any = None,
    ring: bool = False,
    q_starts: Any = None,
    kv_starts: Any = None,
) -> None:
    """Converts new rows to the types of the caches `k` and `v`, and stores them there.

    `kv_lens` counts the new rows, which become each sequence's last. Where V is a view of K,
    `new_v` and `v` are None.
    """
    with operands_like("k", k, device) as operands:
        fields: dict[str, Any] = {}
        sides = zip(
            "kv", (new_k, new_v), (k, v), (k_scale, v_scale), kv_dtypes(kv_dtype), strict=True
        )
        for name, new, cache, scale, dtype in sides:
            if name == "v" and new is None and cache is None:
                continue
            label = f"new_{name}"
            rows = four_axes(label, operands.rows(label, new))
            fields[label] = operands.keep(activations(operands, label, rows, None))
            slots = reinterpreted(name, four_axes(name, _written(operands, name, cache)), dtype)
            if dtype not in (None, slots.tensor.dtype):
                raise InvalidArgumentError(
                    f"kv_dtype is {dtype}, but {name} is {slots.tensor.dtype}"
                )
            fields[name] = operands.keep(slots)
            if scale is not None:
                label = f"{name}_scale"
                if flag("write_scales", write_scales):
                    scales = _written(operands, label, scale)
                else:
                    scales = operands.cast(label, scale, "f32")
                fields[label] = with_rank(label, operands.keep(scales), 3)
        if page_table is not None:
            fields["page_table"] = operands.keep(operands.cast("page_table", page_table, "i32"))

        lengths = {"kv_lens": kv_lens, "q_starts": q_starts, "kv_starts": kv_starts, "ring": ring}
        options = {name: value for name, value in lengths.items() if value is not None}
        fields |= Sequences(operands, fields["new_k"], fields, options).fields
        operands.send(
            _prepare.kv_append(operands.device, ring=ring, write_scales=write_scales, **fields)
        )
