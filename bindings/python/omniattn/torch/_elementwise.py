"""PyTorch's elementwise operations, by name. Parameters have the names that PyTorch gives them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ._errors import TraceError
from ._terms import (
    Operand,
    Term,
    absolute,
    bitwise,
    cast,
    compare,
    extreme,
    floor_divide,
    function,
    remainder,
    shift,
    to_float,
    unify,
    where,
)

_FUNCTIONS = ("exp", "exp2", "log", "log2", "sqrt", "tanh", "sigmoid", "erf", "sin", "cos")
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_CASTS = {
    **{"bool": torch.bool, "byte": torch.uint8, "char": torch.int8, "short": torch.int16},
    **{"int": torch.int32, "long": torch.int64, "half": torch.float16},
    **{"bfloat16": torch.bfloat16, "float": torch.float32, "double": torch.float64},
}
_MOST_MULTIPLICATIONS = 64

exp, log, tanh, sigmoid = (
    functools.partial(function, name) for name in ("exp", "log", "tanh", "sigmoid")
)


def _whole(rounding: Callable[[Term], Term]) -> Callable[[Term], Term]:
    return lambda input: rounding(input) if input.is_float else input


_floor = _whole(functools.partial(function, "floor"))
_ceil = _whole(lambda x: -_floor(-x))
_trunc = _whole(lambda x: where(compare("<", x, 0), _ceil(x), _floor(x)))


@_whole
def _round(x: Term) -> Term:
    below = _floor(x)
    odd = compare("!=", remainder(below, 2), 0)
    up = where(odd, compare(">=", x - below, 0.5), compare(">", x - below, 0.5))
    return below + up


def _sign(input: Term) -> Term:
    return cast(where(compare(">", input, 0), 1, where(compare("<", input, 0), -1, 0)), input.dtype)


def _divide(input: Term, other: Term, rounding_mode: str | None = None) -> Term:
    x, y = unify(input, other)
    if rounding_mode is None:
        return x / y
    if rounding_mode == "floor":
        return floor_divide(x, y)
    if x.is_float:
        return _trunc(x / y)
    return floor_divide(absolute(x), absolute(y)) * _sign(x) * _sign(y)


def _fmod(input: Term, other: Term) -> Term:
    rest = remainder(absolute(input), absolute(other))
    return where(compare("<", input, 0), -rest, rest)


def _power(input: Term, exponent: Term) -> Term:
    x, y = unify(input, exponent)
    if x.is_float:
        return function("pow", x, y)
    if y.low == y.high and 0 <= y.low <= _MOST_MULTIPLICATIONS:
        return functools.reduce(Term.__mul__, [x] * y.low, cast(x.sheet.constant(1), x.dtype))
    if x.low == x.high == 2:
        return shift("<<", cast(x.sheet.constant(1), x.dtype), y)
    raise TraceError("cannot trace an integer to a varying power; make one of the two a float")


def _clamp(input: Term, min: Term | None = None, max: Term | None = None) -> Term:
    result = input if min is None else extreme("max", input, min)
    return result if max is None else extreme("min", result, max)


def _logical(sign: str, input: Term, other: Term) -> Term:
    return bitwise(sign, cast(input, torch.bool), cast(other, torch.bool))


def _invert(input: Term) -> Term:
    return bitwise("^", input, True if input.dtype == torch.bool else -1)


def _scaled(other: Term, alpha: Term | None) -> Term:
    return other if alpha is None else other * alpha


def _reciprocal(input: Term) -> Term:
    return input.sheet.constant(1.0) / input


def _gelu(input: Term, approximate: str = "none") -> Term:
    if approximate == "tanh":
        curve = tanh((input + input * input * input * 0.044715) * math.sqrt(2 / math.pi))
    else:
        curve = function("erf", input * math.sqrt(0.5))
    return input * 0.5 * (curve + 1)


def _softplus(input: Term, beta: Operand = 1.0, threshold: Operand = 20.0) -> Term:
    scaled = input * beta
    return where(compare(">", scaled, threshold), input, log(exp(scaled) + 1) / beta)


def _above_zero(x: Term, otherwise: Operand) -> Term:
    return where(compare(">", x, 0), x, otherwise)


def _to(input: Term, *targets: Any, dtype: torch.dtype | None = None, **_: Any) -> Term:
    for target in targets[:2]:
        if isinstance(target, torch.dtype):
            dtype = target
        elif isinstance(target, Term) and target.value is None:  # a number is a device's index
            dtype = target.dtype
    return cast(input, dtype or input.dtype)


def _filled(input: Term, fill_value: Operand, dtype: torch.dtype | None = None, **_: Any) -> Term:
    value = fill_value if isinstance(fill_value, Term) else input.sheet.constant(fill_value)
    return cast(value, dtype or input.dtype)


def _binary(operation: Callable[[str, Term, Term], Term], sign: str) -> Callable[..., Term]:
    return lambda input, other: operation(sign, input, other)


ELEMENTWISE: dict[str, Callable[..., Term]] = {
    **{name: functools.partial(function, name) for name in _FUNCTIONS},
    **{name: _binary(compare, sign) for name, sign in _COMPARISONS.items()},
    **{f"bitwise_{name}": _binary(bitwise, sign) for name, sign in _BITWISE.items()},
    **{f"logical_{name}": _binary(_logical, sign) for name, sign in _BITWISE.items()},
    **{name: functools.partial(cast, dtype=dtype) for name, dtype in _CASTS.items()},
    "add": lambda input, other, alpha=None: input + _scaled(other, alpha),
    "sub": lambda input, other, alpha=None: input - _scaled(other, alpha),
    "rsub": lambda input, other: other - input,
    "mul": lambda input, other: input * other,
    "div": _divide,
    "floor_divide": floor_divide,
    "remainder": remainder,
    "fmod": _fmod,
    "pow": _power,
    "neg": Term.__neg__,
    "abs": absolute,
    "sign": _sign,
    "square": lambda input: input * input,
    "reciprocal": _reciprocal,
    "rsqrt": lambda input: _reciprocal(function("sqrt", input)),
    "floor": _floor,
    "ceil": _ceil,
    "trunc": _trunc,
    "round": _round,
    "log10": lambda input: function("log2", input) * math.log10(2),
    "log1p": lambda input: log(to_float(input) + 1),
    "expm1": lambda input: exp(input) - 1,
    "erfc": lambda input: -function("erf", input) + 1,
    "tan": lambda input: function("sin", input) / function("cos", input),
    "sinh": lambda input: (exp(input) - exp(-input)) * 0.5,
    "cosh": lambda input: (exp(input) + exp(-input)) * 0.5,
    "isnan": lambda input: compare("!=", input, input),
    "isinf": lambda input: compare("==", absolute(input), math.inf),
    "isfinite": lambda input: compare("<", absolute(input), math.inf),
    "bitwise_not": _invert,
    "logical_not": lambda input: _invert(cast(input, torch.bool)),
    "lshift": _binary(shift, "<<"),
    "rshift": _binary(shift, ">>"),
    "maximum": _binary(extreme, "max"),
    "minimum": _binary(extreme, "min"),
    "clamp": _clamp,
    "clamp_min": lambda input, min: _clamp(input, min),
    "clamp_max": lambda input, max: _clamp(input, None, max),
    "where": lambda condition, input, other: where(condition, input, other),
    "Tensor.where": lambda input, condition, other: where(condition, input, other),
    "masked_fill": lambda input, mask, value: where(mask, cast(value, input.dtype), input),
    "lerp": lambda input, end, weight: input + (end - input) * weight,
    "relu": lambda input: _above_zero(input, 0),
    "leaky_relu": lambda input, negative_slope=0.01: _above_zero(input, input * negative_slope),
    "elu": lambda input, alpha=1.0: _above_zero(input, (exp(input) - 1) * alpha),
    "hardtanh": lambda input, min_val, max_val: _clamp(input, min_val, max_val),
    "gelu": _gelu,
    "silu": lambda input: input * sigmoid(input),
    "softplus": _softplus,
    "mish": lambda input: input * tanh(_softplus(input)),
    "log_sigmoid": lambda input: -_softplus(-input),
    "to": _to,
    "type": _to,
    "type_as": _to,
    "positive": _to,
    "clone": _to,
    "contiguous": _to,
    "zeros_like": functools.partial(_filled, fill_value=0),
    "ones_like": functools.partial(_filled, fill_value=1),
    "full_like": _filled,
    "new_tensor": lambda input, data, dtype=None, **_: _filled(input, data, dtype),
}

ALIASES = {
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div"},
    **{"truediv": "div", "floordiv": "floor_divide", "mod": "remainder"},
    **{"negative": "neg", "absolute": "abs", "sgn": "sign", "fix": "trunc", "clip": "clamp"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "not_equal": "ne"},
    **{name: f"bitwise_{name}" for name in _BITWISE},
    **{"bitwise_left_shift": "lshift", "bitwise_right_shift": "rshift", "expit": "sigmoid"},
    **{"fmax": "maximum", "fmin": "minimum", "matmul": "dot", "inner": "dot"},
}
