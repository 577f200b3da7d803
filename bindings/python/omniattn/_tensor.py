"""Strided views of memory that someone else owns."""

from typing import NamedTuple

# The bytes of an element, or of a block of BLOCK_ELEMENTS.
ITEM_BYTES = {
    **{"bool": 1, "i8": 1, "u8": 1, "f8_e4m3": 1, "i16": 2, "u16": 2, "f16": 2, "bf16": 2},
    **{"i32": 4, "u32": 4, "f32": 4, "i64": 8, "u64": 8, "f64": 8, "q8_0": 34, "q4_0": 18},
}
BLOCK_DTYPES = ("q8_0", "q4_0")
BLOCK_ELEMENTS = 32
COMPUTE_DTYPES = ("f32", "f16", "bf16")
FULL_ALIGNMENT = 16


class Tensor(NamedTuple):
    """An oa_tensor whose memory is exactly what its shape and strides reach."""

    address: int
    dtype: str  # as oa_dtype_name spells it
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes

    @classmethod
    def strided(
        cls, address: int, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> "Tensor":
        """From strides in elements, as PyTorch and DLPack count them."""
        size = ITEM_BYTES[dtype]
        return cls(address, dtype, tuple(shape), tuple([stride * size for stride in strides]))

    @classmethod
    def contiguous(cls, address: int, dtype: str, shape: tuple[int, ...]) -> "Tensor":
        strides, step = [], ITEM_BYTES[dtype]
        for count in reversed(item_shape(dtype, shape)):
            strides.append(step)
            step *= max(count, 1)
        return cls(address, dtype, tuple(shape), tuple(reversed(strides)))

    def span(self) -> int:
        """The bytes from the first element to the end of the last."""
        total = ITEM_BYTES[self.dtype]
        for count, stride in zip(item_shape(self.dtype, self.shape), self.strides, strict=True):
            if count == 0:
                return 0
            total += (count - 1) * stride
        return total


def item_shape(dtype: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape in the units that strides step over."""
    if dtype in BLOCK_DTYPES:
        return (*shape[:-1], shape[-1] // BLOCK_ELEMENTS)
    return shape


def alignment(*tensors: Tensor | None) -> int:
    """The most that a plan may promise for these tensors of rows."""
    bits = FULL_ALIGNMENT
    for tensor in tensors:
        if tensor is not None and tensor.dtype not in BLOCK_DTYPES:
            bits |= tensor.address
            for count, stride in zip(tensor.shape, tensor.strides[:-1], strict=False):
                if count > 1:
                    bits |= stride
    return bits & -bits
