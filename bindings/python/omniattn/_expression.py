"""The `tensors` and `scalars` of expressions."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._descriptors import Input, Scalar, text
from ._errors import InvalidArgumentError
from ._tensor import Tensor


def names_in(field: str, expression: str) -> set[str]:
    return set(re.findall(r"\b[A-Za-z_]\w*", text(field, expression).decode()))


def _scalar(name: str, value: object) -> Scalar:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, float | np.floating):
        return float(value)
    raise TypeError(f"scalars[{name!r}] must be a bool, an int or a float, but is {value!r}")


def inputs_in_use(
    names: set[str],
    tensors: Mapping[str, Any] | None,
    scalars: Mapping[str, object] | None,
    place: Callable[[str, Any], Tensor],
) -> dict[str, Input]:
    """Those of these names, with each tensor where `place` puts it."""
    tensors, scalars = tensors or {}, scalars or {}
    if twice := tensors.keys() & scalars.keys():
        raise InvalidArgumentError(f"{min(twice)!r} is in both tensors and scalars")
    inputs: dict[str, Input] = {}
    for name in sorted(names):
        if name in tensors:
            inputs[name] = place(f"tensors[{name!r}]", tensors[name])
        elif name in scalars:
            inputs[name] = _scalar(name, scalars[name])
    return inputs
