"""Forward and backward on the caller's arrays."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, overload

from . import _prepare
from ._array import FLOAT_DTYPES, with_rank
from ._call import Call, CallInfo
from ._descriptors import flag
from ._errors import InvalidArgumentError
from ._operands import Operands, Result, operands_like
from ._options import ComputeDtype, Options, given
from ._problem import PASSES, Problem
from ._storage import activations, choice, four_axes, result_dtype, stored
from ._tensor import COMPUTE_DTYPES, Tensor

if TYPE_CHECKING:
    from typing_extensions import Unpack

ArrayT = TypeVar("ArrayT")

_latest = threading.local()


def last_call() -> CallInfo | None:
    """Which kernel this thread's latest `attention` or `backward` ran, and why."""
    return getattr(_latest, "info", None)


def _send(operands: Operands, call: Call) -> None:
    operands.send(call)
    _latest.info = call.info


@overload
def attention(
    q: ArrayT,
    k: Any,
    v: Any,
    *,
    lse: Literal[False] = False,
    row_max: Literal[False] = False,
    **options: Unpack[Options],
) -> ArrayT: ...
@overload
def attention(
    q: ArrayT,
    k: Any,
    v: Any,
    *,
    lse: Literal[True],
    row_max: Literal[False] = False,
    **options: Unpack[Options],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def attention(
    q: ArrayT,
    k: Any,
    v: Any,
    *,
    lse: Literal[False] = False,
    row_max: Literal[True],
    **options: Unpack[Options],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def attention(
    q: ArrayT,
    k: Any,
    v: Any,
    *,
    lse: Literal[True],
    row_max: Literal[True],
    **options: Unpack[Options],
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def attention(
    q: Any, k: Any, v: Any, *, lse: bool = False, row_max: bool = False, **options: Unpack[Options]
) -> Any: ...
def attention(
    q: Any, k: Any, v: Any, *, lse: bool = False, row_max: bool = False, **options: Unpack[Options]
) -> Any:
    """Attention over [batch, heads, tokens, dim] arrays, as the kind of array that `q` is.

    Returns the output or, with `lse` or `row_max`, a tuple of it and those, which are in base 2.
    `causal` aligns bottom-right unless `q_offset` is given. `Options` lists the keywords.
    """
    chosen = given("attention", options)
    with operands_like("q", q, chosen.get("device")) as operands:
        problem = Problem(operands, q, k, v, chosen)
        rows = problem.given["q"].tensor.shape[:-1]
        packed = "q_starts" in chosen  # rows in no sequence are not written
        dtype = choice("out_dtype", chosen.get("out_dtype"), COMPUTE_DTYPES)
        dtype = dtype or result_dtype(problem.given["q"])
        results = {"out": operands.result((*rows, problem.fields["v"].shape[3]), dtype, packed)}
        for name, wanted in (("lse", lse), ("row_max", row_max)):
            if flag(name, wanted):
                results[name] = operands.result(rows, "f32", packed)

        only_pass = choice("pass_", chosen.get("pass_"), tuple(PASSES))
        call = problem.prepare(
            _prepare.forward,
            columns=False,
            passes=only_pass and PASSES[only_pass],
            kv_splits=chosen.get("kv_splits"),
            **{
                name: with_rank(name, result.tensor, 4 if name == "out" else 3)
                for name, result in results.items()
            },
        )
        _send(operands, call)
        values = tuple(result.value() for result in results.values())
    return values if len(values) > 1 else values[0]


class Gradients(NamedTuple):
    """Each has the shape of its input."""

    dq: Any
    dk: Any
    dv: Any
    grad: dict[str, Any]  # in f32, for each name in `backward`'s `grad`


def _named_gradients(
    operands: Operands, problem: Problem, names: Iterable[str]
) -> tuple[dict[str, Result], dict[str, Any]]:
    """The results, and the fields of a call that name them."""
    inputs = problem.fields.get("score_inputs", {})
    results: dict[str, Result] = {}
    fields: dict[str, Any] = {"score_gradients": {}}
    for name in [names] if isinstance(names, str) else names:
        tensor = inputs.get(name)
        is_modifier = name in ("bias", "sinks") and name in problem.fields
        if is_modifier and isinstance(tensor, Tensor):
            raise InvalidArgumentError(f"grad names {name!r}, which is both a keyword and a tensor")
        if is_modifier:
            shape = problem.shapes[name] if name == "bias" else problem.fields[name].shape
            results[name] = operands.result(shape, "f32", zeroed=True)
            rank = len(problem.fields[name].shape)
            fields[f"d{name}"] = with_rank(name, results[name].tensor, rank)
        elif isinstance(tensor, Tensor) and tensor.dtype in FLOAT_DTYPES:
            results[name] = operands.result(tensor.shape, "f32", zeroed=True)
            fields["score_gradients"][name] = results[name].tensor
        else:
            raise InvalidArgumentError(
                f"grad names {name!r}, which is not the call's bias, its sinks, "
                "or a tensor of floats that its score uses"
            )
    return results, fields


def backward(
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    dout: Any,
    *,
    dlse: Any = None,
    grad: Iterable[str] = (),
    grad_dtype: ComputeDtype | None = None,
    atomics: bool = False,
    **options: Unpack[Options],
) -> Gradients:
    """The gradients of `out, lse = attention(q, k, v, lse=True, **options)`.

    `dlse` is the gradient of that base-2 LSE. `grad` may name "bias", "sinks" and `tensors`.
    """
    chosen = given("backward", options)
    if chosen.get("kernel") == "decode":  # it names a forward pass
        del chosen["kernel"]
    with operands_like("q", q, chosen.get("device")) as operands:
        problem = Problem(operands, q, k, v, chosen)
        output = activations(operands, "out", four_axes("out", operands.rows("out", out)), None)
        incoming = four_axes("dout", operands.rows("dout", dout))
        fields: dict[str, Any] = {
            "out": operands.keep(output),
            "dout": operands.keep(stored(operands, "dout", incoming, output.tensor.dtype)),
        }
        for name, value in (("lse", lse), ("dlse", dlse)):
            if value is not None or name == "lse":
                fields[name] = with_rank(name, operands.keep(operands.cast(name, value, "f32")), 3)

        # A plan gives the gradients one type, or each the type that its input is stored in.
        dtypes = {name: result_dtype(array) for name, array in problem.given.items()}
        common = choice("grad_dtype", grad_dtype, COMPUTE_DTYPES)
        if common is None and any(problem.fields[name].dtype != dtypes[name] for name in dtypes):
            common = dtypes["q"] if len(set(dtypes.values())) == 1 else "f32"
        main = {
            f"d{name}": operands.result(
                array.tensor.shape, common or dtypes[name], "q_starts" in chosen
            )
            for name, array in problem.given.items()
        }
        fields |= {name: with_rank(name, result.tensor, 4) for name, result in main.items()}
        named, more = _named_gradients(operands, problem, grad)

        fields |= more | {"grad_dtype": common, "atomics": atomics}
        _send(operands, problem.prepare(_prepare.backward, columns=True, **fields))
        values = {name: result.value() for name, result in named.items()}
        if "dsinks" in fields:
            shape = problem.shapes["sinks"]
            is_shared = fields["dsinks"].shape[0] not in shape
            values["sinks"] = (
                values["sinks"].sum()[None] if is_shared else values["sinks"]
            ).reshape(shape)
        return Gradients(main["dq"].value(), main["dk"].value(), main["dv"].value(), values)
