"""Runs forward and backward on PyTorch's tensors.

Everything that follows from shapes, strides and options is worked out once. A later call like it
only allocates its results and changes addresses.
"""

import operator
import warnings
import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _prepare
from .._attention import _latest
from .._call import Call
from .._errors import InvalidArgumentError, UnsupportedError
from .._mask_view import MaskConversion, MaskView
from ._devices import (
    cpu_device,
    current_device,
    current_stream,
    describe,
    device_for,
    empty_on_cpu,
    empty_on_current_device,
)
from ._errors import TraceError
from ._translate import Captured, Expression, Program, translate_score

# A call's inputs are the first three of these. Or else they are all, with None for those that it
# lacks, and then what its score_mod captures.
Inputs = Sequence[Any]
_NAMES = ("query", "key", "value", "attn_mask", "attn_mask", "sinks", "seed")
VISIBLE, BIAS, SINKS, SEED, CAPTURED = 3, 4, 5, 6, 7

# The values of _SETTINGS, and the score_mod. Named tuples are too slow to make at every call.
Options = tuple[tuple[Any, ...], Program | None]
_SETTINGS = ("scale", "causal", "q_offset", "softcap", "dropout")

COMPUTE_DTYPES = (torch.float32, torch.float16, torch.bfloat16)

_FIELDS = ("q", "k", "v", None, "bias", "sinks", "device_seed")
_FORWARD_RESULTS = ("out", "lse", "row_max")
_BACKWARD_INPUTS = ("out", "lse", "dout", "dlse")
_KEPT = 1024


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


def _rows_like(rows: Tensor, dim: int) -> Layout:
    """Tokens go outside heads if they do in `rows`, so that a model's transpose copies nothing."""
    batch, heads, tokens, _ = rows.shape
    if rows.stride(1) < rows.stride(2):
        strides = (tokens * heads * dim, dim, heads * dim, 1)
    else:
        strides = (heads * tokens * dim, tokens * dim, dim, 1)
    return Layout((batch, heads, tokens, dim), strides, rows.dtype)


def _sums(shape: Sequence[int]) -> Layout:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return Layout(tuple(shape), tuple(strides), torch.float32)


def forward_layouts(query: Tensor, value: Tensor) -> list[Layout]:
    """Of the output, the LSE and the row maximum."""
    return [_rows_like(query, value.shape[3]), *[_sums(query.shape[:3])] * 2]


def gradient_layout(at: int, tensor: Tensor) -> Layout:
    return _rows_like(tensor, tensor.shape[3]) if at < VISIBLE else _sums(tensor.shape)


def allocate(layouts: Sequence[Layout], device: torch.device) -> list[Tensor]:
    return [
        torch.empty_strided(shape, strides, dtype=dtype, device=device)
        for shape, strides, dtype in layouts
    ]


class _Limit:
    """Checks that a captured tensor's integers are as small as its expression assumes."""

    def __init__(self, at: int, limit: int) -> None:
        self.at, self.limit = at, limit
        self.checked: tuple[weakref.ref[Tensor], int] | None = None

    def check(self, inputs: Inputs) -> None:
        tensor: Tensor = inputs[self.at]
        version = None if tensor.is_inference() else tensor._version
        if self.checked and self.checked[1] == version and self.checked[0]() is tensor:
            return
        wide = tensor.long()
        fits = (wide.clamp(-self.limit, self.limit) == wide).all()
        message = (
            f"a tensor of shape {tuple(tensor.shape)} that score_mod captures has an integer "
            f"beyond {self.limit} in magnitude, so its arithmetic may not fit 32 bits"
        )
        if tensor.is_cuda:
            torch._assert_async(fits, message)
            self.checked = None if version is None else (weakref.ref(tensor), version)
        elif not fits:
            raise TraceError(message)


def _check_types_and_devices(inputs: Inputs) -> None:
    query, key, value = inputs[:3]
    if not query.dtype == key.dtype == value.dtype:
        raise InvalidArgumentError(
            f"query, key and value are {query.dtype}, {key.dtype} and {value.dtype}, "
            "not of one dtype"
        )
    if query.dtype not in COMPUTE_DTYPES:
        raise UnsupportedError(f"query is {query.dtype}, but must be float32, float16 or bfloat16")
    for at, tensor in enumerate(inputs):
        if tensor is not None and tensor.device != query.device:
            name = _NAMES[at] if at < CAPTURED else "a captured tensor or a gradient"
            raise InvalidArgumentError(f"{name} is on {tensor.device}, but query on {query.device}")


class _Prepared:
    """A call for tensors that are laid out like those it was made with."""

    def __init__(
        self, options: Options, mask: MaskView | None, inputs: Inputs, wanted: int | Sequence[bool]
    ) -> None:
        _check_types_and_devices(inputs)
        query, key = inputs[:2]
        self.index = query.device.index if query.is_cuda else None
        self.device = device_for(query.device)
        self.is_backward = not isinstance(wanted, int)
        self.count = len(inputs) - self.is_backward * len(_BACKWARD_INPUTS)

        # The library's name for each input, then for the mask, then for each result.
        self.slots: list[str | None] = [*_FIELDS[: self.count], *[None] * (self.count - CAPTURED)]
        settings, score = options
        self.fields = dict(zip(_SETTINGS, settings, strict=True))
        self.fields["dropout"] = self.fields["dropout"] or None
        self.limits: list[_Limit] = []
        if score is not None:
            captured = tuple(
                Captured(x.dtype, tuple(x.shape)) for x in inputs[CAPTURED : self.count]
            )
            sizes = (*query.shape[:3], key.shape[2])
            self._add_score(translate_score(score, captured, sizes))
        self.slots += [*_BACKWARD_INPUTS[: len(inputs) - self.count], "mask"]

        self.conversion = None
        if self.count > VISIBLE and inputs[VISIBLE] is not None:
            source = describe("attn_mask", inputs[VISIBLE])
            lengths = (query.shape[2], key.shape[2])
            self.conversion = MaskConversion(
                self.device, source, *lengths, columns=self.is_backward
            )

        self.sums_in_any_order = False
        if isinstance(wanted, int):
            self.layouts = forward_layouts(query, inputs[2])[:wanted]
            self.slots += _FORWARD_RESULTS[:wanted]
        else:
            self._add_gradients(inputs, wanted)
        self.call: Call | None = None

    def _add_score(self, score: Expression) -> None:
        self.fields |= {
            "score": score.definitions + score.result,
            "score_inputs": {**score.scalars},
        }
        for at in score.tensors:
            self.slots[CAPTURED + at] = f"score_inputs.t{at}"
        self.limits = [_Limit(CAPTURED + at, limit) for at, limit in score.limits]

    def _add_gradients(self, inputs: Inputs, wanted: Sequence[bool]) -> None:
        places = {at for at, needed in enumerate(wanted) if needed and self.slots[at]}
        if places - {1, 2}:
            places.add(0)  # the kernel for dQ sums the others too
        if places & {1, 2}:
            places |= {1, 2}
        self.gradients = sorted(places)
        self.layouts = [gradient_layout(at, inputs[at]) for at in self.gradients]
        for at in self.gradients:
            name = f"d{_FIELDS[at]}" if at < CAPTURED else f"score_gradients.t{at - CAPTURED}"
            self.slots.append(name)
        scores = (*inputs[0].shape[:3], inputs[1].shape[2])
        self.sums_in_any_order = any(
            at >= CAPTURED or (at == BIAS and inputs[at].shape != scores) for at in places
        )

    def _make_call(self, values: Sequence[Any]) -> Call:
        fields = dict(self.fields)
        for slot, value in zip(self.slots, values, strict=True):
            if slot is not None and value is not None:
                group, _, name = slot.rpartition(".")
                described = describe(slot, value) if isinstance(value, Tensor) else value
                (fields.setdefault(group, {}) if group else fields)[name] = described
        call = (_prepare.backward if self.is_backward else _prepare.forward)(self.device, **fields)
        self.in_order = operator.itemgetter(*map(self.slots.index, call.names))
        self.info, self.call = call.info, call
        return call

    def run(self, mask: MaskView | None, inputs: Inputs, addresses: list[int]) -> list[Tensor]:
        index = self.index
        if index is None:
            stream, empty = None, empty_on_cpu
        elif index == current_device():
            stream, empty = current_stream(index), empty_on_current_device
        else:
            with torch.cuda.device(index):
                return self.run(mask, inputs, addresses)
        for limit in self.limits:
            limit.check(inputs)
        # PyTorch's allocator gives scratch memory only to later work on the same stream.
        if self.conversion is not None:
            memory = empty((self.conversion.size,), (1,), torch.uint8)
            if stream is None:
                mask = self.conversion.run(addresses[VISIBLE], memory.data_ptr())
            else:
                mask = self.conversion.launch(addresses[VISIBLE], memory.data_ptr(), stream)
        addresses.append(mask.address if mask else 0)
        results = []
        for layout in self.layouts:
            results.append(result := empty(*layout))
            addresses.append(result.data_ptr())
        call = self.call or self._make_call([*inputs, mask, *results])
        if stream is None:
            call.run(self.in_order(addresses))
        else:
            workspace = empty((call.workspace_bytes,), (1,), torch.uint8)
            call.launch(self.in_order(addresses), stream, workspace.data_ptr())
        _latest.info = self.info
        return results


_prepared: dict[Hashable, _Prepared] = {}


def _find(
    options: Options, mask: MaskView | None, inputs: Inputs, wanted: int | tuple[bool, ...]
) -> tuple[_Prepared, Inputs, list[int]]:
    """The call, the inputs as it takes them, and their addresses."""
    addresses = []
    traits: list[Hashable] = [options, wanted, mask and mask.layout, cpu_device()]
    for tensor in inputs:
        if tensor is None:
            addresses.append(0)
            traits.append(None)
        else:
            address = tensor.data_ptr()
            addresses.append(address)
            traits += (tensor.shape, tensor.stride(), tensor.dtype, tensor.device, address & 15)
    key = tuple(traits)
    prepared = _prepared.get(key)
    if prepared is None:
        if any(rows.stride(3) != 1 for rows in inputs[:3]):
            return _find(options, mask, (*map(_dense_rows, inputs[:3]), *inputs[3:]), wanted)
        if len(_prepared) >= _KEPT:
            _prepared.clear()
        prepared = _prepared[key] = _Prepared(options, mask, inputs, wanted)
    return prepared, inputs, addresses


def _dense_rows(tensor: Tensor) -> Tensor:
    if tensor.stride(3) == 1:
        return tensor
    return allocate([_rows_like(tensor, tensor.shape[3])], tensor.device)[0].copy_(tensor)


def forward(options: Options, mask: MaskView | None, inputs: Inputs, results: int) -> list[Tensor]:
    """The first `results` of the output, the base-2 LSE and the base-2 row maximum."""
    prepared, inputs, addresses = _find(options, mask, inputs, results)
    return prepared.run(mask, inputs, addresses)


def _refuse_any_order() -> None:
    message = (
        "the gradient of a broadcast attn_mask or of a captured tensor is summed in any order, "
        "but torch.use_deterministic_algorithms is on"
    )
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise UnsupportedError(message)
    warnings.warn(message, stacklevel=1)


def backward(
    options: Options,
    mask: MaskView | None,
    inputs: Inputs,
    wanted: tuple[bool, ...],
    out: Tensor,
    lse: Tensor,
    dout: Tensor | None,
    dlse: Tensor | None,
) -> list[Tensor | None]:
    """The gradient of each input that is `wanted`, in f32 for all but the first three."""
    dout = torch.zeros_like(out) if dout is None else _dense_rows(dout)
    prepared, operands, addresses = _find(options, mask, (*inputs, out, lse, dout, dlse), wanted)
    if prepared.sums_in_any_order and torch.are_deterministic_algorithms_enabled():
        _refuse_any_order()
    results = prepared.run(mask, operands, addresses) if prepared.gradients else []
    found = dict(zip(prepared.gradients, results, strict=True))
    for at in range(CAPTURED, len(inputs)):
        if wanted[at] and at not in found:  # the score does not depend on it
            found[at] = allocate([gradient_layout(at, inputs[at])], out.device)[0].zero_()
    return [found[at] if needed else None for at, needed in enumerate(wanted)]
