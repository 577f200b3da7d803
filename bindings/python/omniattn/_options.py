"""The keywords of `attention`, `backward` and their kin."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from ._descriptors import flag, text
from ._device import Device

ComputeDtype = Literal["f32", "f16", "bf16"]
CacheDtype = Literal["f32", "f16", "bf16", "f8_e4m3", "q8_0", "q4_0"]

_FLAGS = {"causal", "mask_by_position", "ring", "batch_invariant"}
_TEXTS = {"kernel", "score"}


class Options(TypedDict, total=False):
    """Named as the flags of `omniattn run`. None is the same as leaving one out."""

    device: str | Device | None
    kernel: str | None
    pass_: Literal["prefill", "decode"] | None
    dtype: ComputeDtype | None
    kv_dtype: CacheDtype | tuple[CacheDtype, CacheDtype] | None
    out_dtype: ComputeDtype | None

    scale: float | None
    softcap: float | None
    alibi: Any
    bias: Any
    score: str | None
    sinks: Any
    dropout: float | None
    seed: Any
    batch_base: int | None
    head_base: int | None

    causal: bool | None
    window: tuple[int | None, int | None] | None
    q_offset: Any
    kv_offset: Any
    kv_lens: Any
    mask: Any
    mask_by_position: bool | None
    block: int | tuple[int, int] | None
    max_mask_bytes: int | None
    tensors: Mapping[str, Any] | None
    scalars: Mapping[str, bool | int | float] | None

    k_scale: Any
    v_scale: Any
    page_size: int | None
    page_table: Any
    ring: bool | None
    q_starts: Any
    kv_starts: Any
    max_q_len: int | None
    max_kv_len: int | None
    kv_splits: int | None
    batch_invariant: bool | None


def given(function: str, options: Mapping[str, Any]) -> dict[str, Any]:
    for name in options:
        if name not in Options.__annotations__:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
    chosen = {name: value for name, value in options.items() if value is not None}
    for name in chosen.keys() & _FLAGS:
        chosen[name] = flag(name, chosen[name])
    for name in chosen.keys() & _TEXTS:
        text(name, chosen[name])
    return chosen
