"""What forward and backward share: from arrays and keywords to the fields of a call."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from . import _abi as abi
from ._array import FLOAT_DTYPES, Array, gpu_of, on_host, repeated, view, with_rank
from ._call import Call
from ._descriptors import integer, real
from ._errors import InvalidArgumentError
from ._expression import inputs_in_use, names_in
from ._masking import prepare_with_mask
from ._operands import Operands
from ._sequences import Sequences
from ._storage import activations, cache_fields, choice, four_axes
from ._tensor import COMPUTE_DTYPES, Tensor

PASSES = {"prefill": abi.OA_PASS_PREFILL, "decode": abi.OA_PASS_DECODE}

_AS_THEY_ARE = (
    *("kernel", "scale", "softcap", "score", "batch_base", "head_base"),
    *("causal", "mask_by_position", "batch_invariant"),
)


def _window(value: Any) -> dict[str, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"window must be (left, right), but is {value!r}")
    sides = zip(("window_left", "window_right"), value, strict=True)
    return {name: side for name, side in sides if side is not None and integer(name, side) != -1}


class Problem:
    def __init__(
        self, operands: Operands, q: Any, k: Any, v: Any, options: Mapping[str, Any]
    ) -> None:
        self._operands, self._options = operands, options
        self.given = {
            "q": operands.rows("q", q),
            "k": operands.rows("k", k),
            "v": operands.rows("v", v),
        }
        # Of the inputs that can have a gradient, as the caller gave them.
        self.shapes: dict[str, tuple[int, ...]] = {}

        dtype = choice("dtype", options.get("dtype"), COMPUTE_DTYPES)
        self.q = operands.keep(activations(operands, "q", four_axes("q", self.given["q"]), dtype))
        cache = cache_fields(operands, self.given["k"], self.given["v"], options)
        self._sequences = Sequences(operands, self.q, cache, options)
        is_indexed = "bias" in options or (
            "mask" in options and not options.get("mask_by_position")
        )
        self._sequences.add_limits(exact=is_indexed)

        self.fields: dict[str, Any] = {"q": self.q, "compute_dtype": dtype}
        self.fields |= cache | self._sequences.fields
        self.fields |= {name: options.get(name) for name in _AS_THEY_ARE}
        if "window" in options:
            self.fields |= _window(options["window"])
        self._add_modifiers()
        self._add_dropout()

    def _per_head(self, name: str) -> Tensor:
        """Any one axis may hold the heads, so that (heads, 1, 1) works as well as (heads,)."""
        tensor = self._operands.keep(self._operands.cast(name, self._options[name], "f32"))
        heads = self.q.shape[1]
        count, stride = max(zip((1, *tensor.shape), (0, *tensor.strides), strict=True))
        if count != math.prod(tensor.shape) or count not in (1, heads):
            raise InvalidArgumentError(
                f"{name} has the shape {tensor.shape}, which is neither one value nor one for each "
                f"of the {heads} query heads"
            )
        self.shapes[name] = tensor.shape
        return repeated(tensor._replace(shape=(count,), strides=(stride,)), (heads,))

    def _bias(self) -> Array:
        value = self._options["bias"]
        dtype = view("bias", value).tensor.dtype
        if dtype == "bool":
            raise InvalidArgumentError("bias is added to the scores; give booleans as the mask")
        if dtype in COMPUTE_DTYPES:
            return self._operands.array("bias", value)
        return self._operands.cast("bias", value, "f32")

    def _add_modifiers(self) -> None:
        operands, options, fields = self._operands, self._options, self.fields
        if "alibi" in options:
            fields["alibi_slopes"] = self._per_head("alibi")
        if "sinks" in options:
            fields["sinks"] = self._per_head("sinks")
        if "bias" in options:
            bias = operands.keep(self._bias())
            self.shapes["bias"], fields["bias"] = bias.shape, with_rank("bias", bias, 4)
        if "score" in options:
            fields["score_inputs"] = inputs_in_use(
                names_in("score", options["score"]),
                options.get("tensors"),
                options.get("scalars"),
                lambda name, value: operands.keep(operands.array(name, value)),
            )

    def _add_dropout(self) -> None:
        if real("dropout", self._options.get("dropout", 0)) == 0:
            return
        self.fields["dropout"] = self._options["dropout"]
        seed = self._options.get("seed", 0)
        if isinstance(seed, int):
            self.fields["seed"] = seed
            return
        array = self._operands.array("seed", seed)
        if array.tensor.dtype in FLOAT_DTYPES or math.prod(array.tensor.shape) != 1:
            raise TypeError(f"seed must be one integer, but is {seed!r}")
        if gpu_of("seed", seed) is None:
            self.fields["seed"] = on_host("seed", seed).bits().item()
        else:
            self.fields["device_seed"] = with_rank("seed", self._operands.keep(array), 1)

    def prepare(self, make: Callable[..., Call], *, columns: bool, **more: Any) -> Call:
        fields = self.fields | more
        return prepare_with_mask(
            lambda mask: make(self._operands.device, **fields, mask=mask),
            self._operands,
            self._sequences,
            self.q.shape[1],
            self._options,
            columns=columns,
        )
