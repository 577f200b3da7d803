"""Q, K and V in the types and the layout that a call stores them in."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._array import Array, convert, from_bits, on_host, with_rank
from ._descriptors import integer
from ._errors import InvalidArgumentError, UnsupportedError
from ._operands import Operands
from ._tensor import BLOCK_DTYPES, BLOCK_ELEMENTS, COMPUTE_DTYPES, ITEM_BYTES, Tensor

QUANTISED_DTYPES = ("f8_e4m3", *BLOCK_DTYPES)
CACHE_DTYPES = (*COMPUTE_DTYPES, *QUANTISED_DTYPES)
_MAX_PAGE_SIZE = 1 << 20  # of the pages that are made here, as in the command


def choice(name: str, value: Any, allowed: tuple[str, ...]) -> str | None:
    if value is not None and not (isinstance(value, str) and value in allowed):
        raise InvalidArgumentError(f"{name} is {value!r}, not one of {', '.join(allowed)}")
    return value


def kv_dtypes(value: Any) -> tuple[str | None, str | None]:
    k, v = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    return choice("kv_dtype", k, CACHE_DTYPES), choice("kv_dtype", v, CACHE_DTYPES)


def result_dtype(array: Array) -> str:
    return array.tensor.dtype if array.tensor.dtype in COMPUTE_DTYPES else "f32"


def four_axes(name: str, array: Array) -> Array:
    return array._replace(tensor=with_rank(name, array.tensor, 4, least=2))


def stored(operands: Operands, name: str, array: Array, dtype: str) -> Array:
    """Host arrays are converted. One that is used in place must have the type already."""
    if operands.in_place and array.tensor.dtype != dtype:
        raise UnsupportedError(
            f"{name} is a CUDA array of {array.tensor.dtype}, and is used in place: "
            f"convert it to {dtype} first"
        )
    return convert(name, array, dtype)


def activations(operands: Operands, name: str, array: Array, dtype: str | None) -> Array:
    """Rows of floats. In place, the kernel rounds them to the compute type."""
    own = result_dtype(array)
    return stored(operands, name, array, own if operands.in_place else dtype or own)


def reinterpreted(name: str, array: Array, dtype: str | None) -> Array:
    """Bytes as the quantised type that they hold. Any other array stays as it is."""
    address, own, shape, strides = array.tensor
    if own != "u8" or dtype not in QUANTISED_DTYPES:
        return array
    if dtype in BLOCK_DTYPES:
        blocks, rest = divmod(shape[-1], ITEM_BYTES[dtype])
        if rest or strides[-1] != 1:
            raise InvalidArgumentError(
                f"{name} has rows of {shape[-1]} bytes, "
                f"which are not adjacent {dtype} blocks of {ITEM_BYTES[dtype]}"
            )
        shape, strides = (*shape[:-1], blocks * BLOCK_ELEMENTS), (*strides[:-1], ITEM_BYTES[dtype])
    return array._replace(tensor=Tensor(address, dtype, shape, strides))


def _divided(name: str, array: Array, scale: Any) -> Array:
    label = f"{name}_scale"
    scales = convert(label, on_host(label, scale), "f32").bits().astype(np.float64)
    if not (np.isfinite(scales) & (scales > 0)).all():
        raise InvalidArgumentError(f"{label} must be positive and finite")
    rows = array.tensor.shape[:3]
    try:
        scales = np.broadcast_to(scales, rows)
    except ValueError:
        raise InvalidArgumentError(
            f"{label} has the shape {scales.shape}, which does not broadcast to {rows}"
        ) from None
    return from_bits(convert(name, array, "f64").bits() / scales[..., None], "f64")


def _cache(
    operands: Operands, name: str, array: Array, dtype: str | None, options: Mapping[str, Any]
) -> Array:
    array = reinterpreted(name, array, dtype)
    if dtype is None and array.tensor.dtype == "u8":
        raise InvalidArgumentError(f"{name} holds bytes, so kv_dtype must name their type")
    if dtype is None and array.tensor.dtype != "f8_e4m3":
        return activations(operands, name, array, options.get("dtype"))
    dtype = dtype or "f8_e4m3"
    scale = options.get(f"{name}_scale")
    if dtype == "f8_e4m3" != array.tensor.dtype and scale is not None and not operands.in_place:
        array = _divided(name, array, scale)
    return stored(operands, name, array, dtype)


def _paged(array: Array, page_size: int) -> Array:
    """[batch, heads, tokens, ...] as [batch * n, heads, page_size, ...]."""
    bits = array.bits()
    batch, heads, tokens, *rest = bits.shape
    pages = -(-tokens // page_size)
    padded = np.zeros((batch, heads, pages * page_size, *rest), bits.dtype)
    padded[:, :, :tokens] = bits
    pool = padded.reshape(batch, heads, pages, page_size, *rest).swapaxes(1, 2)
    return from_bits(pool.reshape(batch * pages, heads, page_size, *rest), array.tensor.dtype)


def _divide_into_pages(arrays: dict[str, Array], options: Mapping[str, Any]) -> None:
    size = integer("page_size", options["page_size"])
    if not 1 <= size <= _MAX_PAGE_SIZE or size & (size - 1):
        raise InvalidArgumentError(f"page_size is {size}, not a power of two up to 2^20")
    rows = arrays["k"].tensor.shape[:3]
    batch, _, tokens = rows
    if arrays["v"].tensor.shape[:3] != rows:
        raise InvalidArgumentError(
            f"v has the shape {arrays['v'].tensor.shape}, but k's starts with {rows}"
        )
    if options.get("ring") and tokens % size:
        raise InvalidArgumentError(f"a ring of {tokens} tokens does not fill pages of {size}")
    for name in arrays.keys() & {"k_scale", "v_scale"}:
        try:
            arrays[name] = from_bits(np.broadcast_to(arrays[name].bits(), rows), "f32")
        except ValueError:
            raise InvalidArgumentError(f"{name} does not broadcast to {rows}") from None
    arrays |= {name: _paged(array, size) for name, array in arrays.items()}
    pages = -(-tokens // size)
    table = np.arange(batch * pages, dtype=np.int32).reshape(batch, pages)
    arrays["page_table"] = from_bits(table, "i32")


def cache_fields(
    operands: Operands, k: Array, v: Array, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The fields of a call that say where its keys and values are."""
    k_dtype, v_dtype = kv_dtypes(options.get("kv_dtype"))
    arrays = {
        "k": _cache(operands, "k", four_axes("k", k), k_dtype, options),
        "v": _cache(operands, "v", four_axes("v", v), v_dtype, options),
    }
    for name in ("k_scale", "v_scale"):
        if name in options:
            scale = operands.cast(name, options[name], "f32")
            arrays[name] = scale._replace(tensor=with_rank(name, scale.tensor, 3))
    tokens = arrays["k"].tensor.shape[2]
    fields: dict[str, Any] = {"ring": options.get("ring")}
    if "page_table" in options:
        if options.get("page_size", tokens) != tokens:
            raise InvalidArgumentError(
                f"page_size is {options['page_size']}, but k's pages have {tokens} tokens"
            )
        arrays["page_table"] = operands.cast("page_table", options["page_table"], "i32")
    elif "page_size" in options:
        if operands.in_place:
            raise UnsupportedError("CUDA arrays are used in place, so page_size needs page_table")
        _divide_into_pages(arrays, options)
        if not options.get("ring"):
            fields["max_kv_len"] = tokens
    return fields | {name: operands.keep(array) for name, array in arrays.items()}
