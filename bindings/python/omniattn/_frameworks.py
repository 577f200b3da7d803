"""What DLPack leaves out: how each kind of array is made, and which stream it is on.

No framework is imported here. One whose array has arrived is already loaded.
"""

import contextlib
import importlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgumentError, UnsupportedError

# As NumPy, ml_dtypes and PyTorch name them.
DTYPE_NAMES = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bool": "bool",
    "bf16": "bfloat16",
    "f8_e4m3": "float8_e4m3fn",
}
# What holds the bits of the types that NumPy lacks.
STAND_INS = {"bf16": "uint16", "f8_e4m3": "uint8"}


def _numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype in STAND_INS:
        try:
            importlib.import_module("ml_dtypes")  # which registers the name
        except ImportError:
            raise UnsupportedError(f"a NumPy result in {dtype} needs ml_dtypes") from None
    return np.dtype(DTYPE_NAMES[dtype])


class Framework:
    """NumPy, which also gives the results for an array that has DLPack and nothing more.

    `like` is the array whose kind and place the results take.
    """

    export_stream: int | None = None  # for __dlpack__ of a CUDA array
    is_mutable = True

    def __init__(self, like: Any) -> None:
        self.like = like

    def exportable(self, name: str) -> Any:
        return self.like

    def on_its_gpu(self) -> Any:
        """A context in which the array's CUDA device is the current one."""
        return contextlib.nullcontext()

    def from_host(self, bits: NDArray[Any], dtype: str) -> Any:
        return bits.view(_numpy_dtype(dtype))

    def to_host(self) -> Any:
        return np.asarray(self.like)

    def stream(self) -> int | None:
        """None if it has no current stream, so that a call must wait for its results."""
        raise UnsupportedError(
            f"the stream of a CUDA {type(self.like).__name__} is unknown: "
            "pass it through torch.from_dlpack or cupy.from_dlpack"
        )

    def new(self, shape: tuple[int, ...], dtype: str, zeroed: bool) -> Any:
        raise NotImplementedError

    def cast(self, array: Any, dtype: str) -> Any:
        return array.astype(_numpy_dtype(dtype))


class _ArrayApi(Framework):
    def from_host(self, bits: NDArray[Any], dtype: str) -> Any:
        namespace = self.like.__array_namespace__()
        return namespace.asarray(super().from_host(bits, dtype), device=self.like.device)


class _Jax(_ArrayApi):
    is_mutable = False

    def exportable(self, name: str) -> Any:
        return self.like.block_until_ready()

    def stream(self) -> int | None:
        return None

    def new(self, shape: tuple[int, ...], dtype: str, zeroed: bool) -> Any:
        namespace = self.like.__array_namespace__()
        return namespace.zeros(shape, _numpy_dtype(dtype), device=self.like.device)


class _CuPy(Framework):
    export_stream = -1

    def on_its_gpu(self) -> Any:
        return sys.modules["cupy"].cuda.Device(self.like.device.id)

    def from_host(self, bits: NDArray[Any], dtype: str) -> Any:
        return sys.modules["cupy"].asarray(super().from_host(bits, dtype))

    def to_host(self) -> Any:
        return self.like.get()

    def stream(self) -> int | None:
        return int(sys.modules["cupy"].cuda.get_current_stream().ptr)

    def new(self, shape: tuple[int, ...], dtype: str, zeroed: bool) -> Any:
        cupy = sys.modules["cupy"]
        return (cupy.zeros if zeroed else cupy.empty)(shape, _numpy_dtype(dtype))


class _Torch(Framework):
    export_stream = -1

    @staticmethod
    def _dtype(dtype: str) -> Any:
        return getattr(sys.modules["torch"], DTYPE_NAMES[dtype])

    def exportable(self, name: str) -> Any:
        if self.like.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise InvalidArgumentError(
                f"{name} requires grad, which this call would lose: "
                "detach it, or use omniattn.torch"
            )
        return self.like.detach().resolve_neg()

    def on_its_gpu(self) -> Any:
        return sys.modules["torch"].cuda.device(self.like.device)

    def from_host(self, bits: NDArray[Any], dtype: str) -> Any:
        torch = sys.modules["torch"]
        same_bits = bits.view(np.int16) if dtype == "bf16" else bits
        return torch.from_numpy(same_bits).view(self._dtype(dtype)).to(self.like.device)

    def to_host(self) -> Any:
        return self.like.cpu()

    def stream(self) -> int | None:
        return int(sys.modules["torch"].cuda.current_stream(self.like.device).cuda_stream)

    def new(self, shape: tuple[int, ...], dtype: str, zeroed: bool) -> Any:
        make = self.like.new_zeros if zeroed else self.like.new_empty
        return make(shape, dtype=self._dtype(dtype))

    def cast(self, array: Any, dtype: str) -> Any:
        return array.to(self._dtype(dtype))


_KNOWN = (("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy), ("jax", "Array", _Jax))


def framework_of(array: Any) -> Framework:
    for module, name, kind in _KNOWN:
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            return kind(array)
    if hasattr(array, "__array_namespace__") and not isinstance(array, np.ndarray | np.generic):
        return _ArrayApi(array)
    return Framework(array)
