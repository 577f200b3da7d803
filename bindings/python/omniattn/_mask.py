"""Block masks on the host."""

from collections.abc import Mapping

from . import _abi as abi
from ._descriptors import Input, describe, expression_inputs, text
from ._library import Handle, check, create


class Mask:
    """An immutable block mask. It belongs to no device."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        info = describe(abi.oa_mask_info)
        check("oa_mask_get_info", handle, info)
        self.shape: tuple[int, int, int, int] = (info.batch, info.heads, info.q_len, info.kv_len)
        self.block: tuple[int, int] = (info.block_q, info.block_kv)

    @classmethod
    def from_expr(
        cls,
        expr: str,
        q_len: int,
        kv_len: int,
        *,
        batch: int = 1,
        heads: int = 1,
        q_offset: int | None = None,
        tensors: Mapping[str, Input] | None = None,
        scalars: Mapping[str, Input] | None = None,
        block: tuple[int, int] = (128, 128),
    ) -> "Mask":
        desc = describe(
            abi.oa_mask_desc,
            batch=batch,
            heads=heads,
            q_len=q_len,
            kv_len=kv_len,
            q_offset=q_offset,
            block_q=block[0],
            block_kv=block[1],
        )
        inputs = expression_inputs({**(tensors or {}), **(scalars or {})})
        return cls(
            create(
                "oa_mask_from_expr",
                desc,
                text("expr", expr),
                inputs,
                len(inputs),
                destroy="oa_mask_destroy",
            )
        )
