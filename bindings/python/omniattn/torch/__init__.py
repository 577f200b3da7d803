"""PyTorch's attention functions, run by omniattn. docs/pytorch.md describes them."""

from ._block_mask import create_block_mask
from ._devices import set_cpu_device
from ._errors import TraceError
from ._functions import flex_attention, scaled_dot_product_attention

__all__ = [
    "TraceError",
    "create_block_mask",
    "flex_attention",
    "scaled_dot_product_attention",
    "set_cpu_device",
]
