"""Turns a call's `mask`, which is a Mask, an expression or booleans, into a view."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._array import Array, gpu_of, on_host, with_rank
from ._call import Call
from ._errors import Error, InvalidArgumentError
from ._expression import names_in
from ._mask import Mask, block_fields, flags
from ._mask_view import DEFAULT_BLOCK, Layout, MaskConversion, MaskView, pack
from ._operands import Operands
from ._sequences import Sequences

Block = tuple[int, int]
Prepare = Callable[[MaskView | None], Call]

_LEAST_PLAN_BLOCK = 16


def _from_expression(sequences: Sequences, q_heads: int, options: Mapping[str, Any]) -> Mask:
    if options.get("mask_by_position"):
        raise InvalidArgumentError(
            "mask_by_position needs a Mask or an array; in an expression, use q_pos and kv_pos"
        )
    names = names_in("mask", options["mask"])
    return Mask.from_expr(
        options["mask"],
        *sequences.lengths,
        batch=max(sequences.batch, 1) if "b" in names else 1,
        heads=q_heads if "h" in names else 1,
        **(sequences.offsets() if names & {"q_pos", "kv_pos"} else {}),
        tensors=options.get("tensors"),
        scalars=options.get("scalars"),
        block=options.get("block"),
        max_bytes=options.get("max_mask_bytes"),
    )


def _dense_lengths(
    shape: tuple[int, ...], sequences: Sequences, options: Mapping[str, Any]
) -> Block:
    """An axis of 1 is repeated, unless the mask is by position."""
    own = (1, 1, *shape)[-2:]
    if options.get("mask_by_position"):
        return own[0], own[1]
    if any(count not in (1, length) for count, length in zip(own, sequences.lengths, strict=True)):
        raise InvalidArgumentError(
            f"mask has the shape {shape}, but the rows and keys are {sequences.lengths}; "
            "for a mask of positions, set mask_by_position"
        )
    return sequences.lengths


def _host_mask(sequences: Sequences, q_heads: int, options: Mapping[str, Any]) -> Mask:
    mask, block, budget = options["mask"], options.get("block"), options.get("max_mask_bytes")
    if isinstance(mask, str):
        return _from_expression(sequences, q_heads, options)
    if isinstance(mask, Mask):
        return mask if block is None and budget is None else mask.reblock(block, max_bytes=budget)
    visible = flags("mask", mask)
    with_rank("mask", on_host("mask", visible).tensor, 4)
    shape = (*visible.shape[:-2], *_dense_lengths(visible.shape, sequences, options))
    if 0 in shape[:-2]:  # an empty batch reads none of it
        visible, shape = np.zeros((), np.bool_), shape[-2:]
    return Mask.from_dense(np.broadcast_to(visible, shape), block=block, max_bytes=budget)


def _packed(operands: Operands, mask: Mask, block: Block, columns: bool) -> MaskView:
    key = (operands.place, block, columns)
    if key not in mask._copies:
        data, layout = pack(mask._handle, block, columns)
        mask._copies[key] = (operands.array("mask", np.frombuffer(data, np.uint8).copy()), layout)
    copy: tuple[Array, Layout] = mask._copies[key]
    tensor = operands.keep(copy[0])
    return MaskView(tensor.address, tensor.shape[0], copy[1])


def _converted(
    operands: Operands, source: Array, lengths: Block, block: Block, columns: bool
) -> MaskView:
    tensor = with_rank("mask", operands.keep(source), 4)
    conversion = MaskConversion(operands.device, tensor, *lengths, columns=columns, block=block)
    memory = operands.result((conversion.size,), "u8")
    return conversion.launch(tensor.address, memory.tensor.address, operands.stream)


def _with_best_block(prepare: Callable[[Block], Call], block: Block) -> Call:
    """A plan takes the mask's own block size if that costs no faster kernel."""
    if block == DEFAULT_BLOCK or any(n < _LEAST_PLAN_BLOCK or n & (n - 1) for n in block):
        return prepare(DEFAULT_BLOCK)
    try:
        own = prepare(block)
    except Error:
        return prepare(DEFAULT_BLOCK)
    if not own.info.passed_over:
        return own
    default = prepare(DEFAULT_BLOCK)
    kernels = {(call.info.kernel, call.info.decode_base) for call in (own, default)}
    return own if len(kernels) == 1 else default


def prepare_with_mask(
    prepare: Prepare,
    operands: Operands,
    sequences: Sequences,
    q_heads: int,
    options: Mapping[str, Any],
    *,
    columns: bool,
) -> Call:
    if "mask" not in options:
        for name in ("mask_by_position", "block", "max_mask_bytes"):
            if options.get(name):
                raise InvalidArgumentError(f"{name} is given, but mask is not")
        return prepare(None)

    if operands.in_place and gpu_of("mask", options["mask"]) is not None:
        source = operands.rows("mask", options["mask"])
        if source.tensor.dtype == "bool":  # others are checked on the host
            lengths = _dense_lengths(source.tensor.shape, sequences, options)
            rows, keys = block_fields(options.get("block", DEFAULT_BLOCK)).values()
            return _with_best_block(
                lambda block: prepare(_converted(operands, source, lengths, block, columns)),
                (rows, keys),
            )
    mask = _host_mask(sequences, q_heads, options)
    return _with_best_block(
        lambda block: prepare(_packed(operands, mask, block, columns)), mask.block
    )
