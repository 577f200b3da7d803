"""Turns a program of _trace.py into an expression."""

import ast
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ._elementwise import ALIASES, ELEMENTWISE
from ._errors import IntegerWidthError, TraceError
from ._terms import INT32_MAX, Bounds, Number, Sheet, Term, literal, to_float
from ._vectors import VECTOR_OPERATIONS, View, array, elementwise

# The least that a score may assume of its integer tensors, so that their arithmetic fits int32.
_LEAST_LIMIT = 2**7 - 1
_MOST_INPUTS = 32  # OA_MAX_SCORE_INPUTS
_KEPT = 1024


# All of a traced function but its tensors: its lines, its integers and its floats.
Program = tuple[str, tuple[int, ...], tuple[float, ...]]


class Captured(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    bounds: Bounds | None = None  # of integer elements, where they are known


class Expression(NamedTuple):
    definitions: str
    result: str
    scalars: dict[str, Number]
    tensors: tuple[int, ...]  # those that it reads, as t0, t1 and so on
    limits: tuple[tuple[int, int], ...] = ()  # a tensor, and the magnitude that it must not pass


def canonical_name(name: str) -> str:
    bare = name.removeprefix("Tensor.").strip("_") if name.endswith("__") else name
    if bare not in ELEMENTWISE:
        bare = bare.removeprefix("Tensor.").removeprefix("special_")
    return ALIASES.get(bare, bare)


def _element_bounds(tensor: Captured, limit: int | None) -> Bounds:
    if tensor.dtype.is_floating_point or tensor.dtype == torch.bool:
        return 0, 1
    if tensor.dtype.is_complex:
        raise TraceError(f"cannot trace a captured tensor of {tensor.dtype}")
    limits = torch.iinfo(tensor.dtype)
    if tensor.bounds or limit is None or limits.max <= limit:
        return tensor.bounds or (limits.min, limits.max)
    return max(limits.min, -limit), limit


class _Interpreter:
    def __init__(
        self, program: Program, tensors: Sequence[Captured], sizes: Sequence[int], limit: int | None
    ) -> None:
        lines, integers, floats = program
        self.sheet = sheet = Sheet()
        self.names: dict[str, Any] = {"v0": Term(sheet, "score", torch.float32), "Ellipsis": ...}
        for at, (name, size) in enumerate(zip(("b", "h", "q", "kv"), sizes, strict=True)):
            self.names[f"v{at + 1}"] = Term(sheet, name, torch.int64, 0, max(size - 1, 0))
        for prefix, numbers in (("i", integers), ("f", floats)):
            self.names |= {f"{prefix}{at}": sheet.number(x) for at, x in enumerate(numbers)}
        self.differentiable = {"score"}
        for at, tensor in enumerate(tensors):
            bounds, axes = _element_bounds(tensor, limit), tuple(map(range, tensor.shape))
            self.names[f"t{at}"] = View(sheet, f"t{at}", tensor.dtype, bounds, axes)
            if tensor.dtype.is_floating_point:
                self.differentiable.add(f"t{at}")
        for at, statement in enumerate(ast.parse(lines).body):
            assert isinstance(statement, ast.Expr)
            self.result = self.names[f"v{at + 5}"] = self._evaluate(statement.value)

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self.names[name]
            case ast.Constant(value):
                return value
            case ast.Attribute(attr=dtype):
                return getattr(torch, dtype)
            case ast.Tuple(items):
                return tuple(map(self._evaluate, items))
            case ast.List(items):
                return list(map(self._evaluate, items))
        assert isinstance(node, ast.Call)
        kwargs = {str(keyword.arg): self._evaluate(keyword.value) for keyword in node.keywords}
        return self._call(ast.unparse(node.func), list(map(self._evaluate, node.args)), kwargs)

    def _call(self, spelling: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = canonical_name(spelling)
        if name == "slice":
            return slice(*args)
        if name == "detach":
            return self._detach(args[0])
        if kwargs.pop("inplace", False) or name.endswith("_"):
            raise TraceError(f"cannot trace {spelling}, which changes a tensor in place")
        try:
            if name in VECTOR_OPERATIONS:
                return VECTOR_OPERATIONS[name](*args, **kwargs)
            if name in ELEMENTWISE:
                keywords = {key: self._operand(value) for key, value in kwargs.items()}
                return elementwise(ELEMENTWISE[name], *map(self._operand, args), **keywords)
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            raise TraceError(f"cannot trace {spelling} with these arguments: {error}") from error
        raise TraceError(f"cannot trace {spelling}, which expressions do not have")

    def _operand(self, value: Any) -> Any:
        return self.sheet.constant(value) if isinstance(value, bool) else value

    def _detach(self, value: Any) -> Any:
        for term in array(value).flat:
            if term.is_float and self.differentiable & self.sheet.needed_for(term.text)[1]:
                raise TraceError(
                    "cannot trace detach, no_grad or an autograd.Function on a value that has a "
                    "gradient: an expression's derivative follows from its operations"
                )
        return value

    def scalar_result(self) -> Term:
        elements = array(self._operand(self.result))
        if elements.size != 1 or not isinstance(elements.flat[0], Term):
            found = f"a value of shape {elements.shape}" if elements.ndim else repr(self.result)
            raise TraceError(f"the function must return one element, but returned {found}")
        term: Term = elements.flat[0]
        return term


@functools.lru_cache(_KEPT)
def describe_result(
    program: Program, tensors: tuple[Captured, ...]
) -> tuple[torch.dtype, tuple[int, ...]]:
    """The dtype and the shape of a program's result."""
    result = _Interpreter(program, tensors, (1, 1, 1, 1), 0).result
    if isinstance(result, View):
        return result.dtype, tuple(len(axis) for axis in result.axes if isinstance(axis, range))
    return array(result).flat[0].dtype, array(result).shape


def _expression(sheet: Sheet, result: Term, tensor_count: int) -> Expression:
    definitions, used = sheet.needed_for(result.text)
    scalars = {name: value for name, value in sheet.numbers.items() if name in used}
    tensors = tuple(at for at in range(tensor_count) if f"t{at}" in used)
    return Expression(definitions, result.text, scalars, tensors)


def _with_literals(expression: Expression, varying: Sequence[str]) -> Expression:
    scalars = expression.scalars
    fixed = "".join(
        f"{name} = {literal(x)};\n" for name, x in scalars.items() if name not in varying
    )
    return expression._replace(
        definitions=fixed + expression.definitions,
        scalars={name: scalars[name] for name in varying},
    )


def translate_mask(
    program: Program, tensors: Sequence[Captured], sizes: Sequence[int]
) -> Expression:
    """`sizes` are those of the batch, head, row and key axes."""
    interpreter = _Interpreter(program, tensors, sizes, None)
    result = interpreter.scalar_result()
    if result.dtype != torch.bool:
        raise TraceError(f"mask_mod must return torch.bool, but returned {result.dtype}")
    return _with_literals(_expression(interpreter.sheet, result, len(tensors)), ())


@functools.lru_cache(_KEPT)
def _values_seen(_definitions: str, _result: str) -> dict[str, str | None]:
    """Each number of an expression, until it has had a second value."""
    return {}


def _varying_numbers(expression: Expression) -> list[str]:
    """A literal is faster, but each new value would compile a kernel. So one that varies is not."""
    seen = _values_seen(expression.definitions, expression.result)
    for name, value in expression.scalars.items():
        if seen.setdefault(name, repr(value)) != repr(value):
            seen[name] = None
    room = max(_MOST_INPUTS - len(expression.tensors), 0)
    return [name for name in expression.scalars if seen[name] is None][:room]


@functools.lru_cache(_KEPT)
def translate_score(
    program: Program, tensors: tuple[Captured, ...], sizes: tuple[int, ...]
) -> Expression:
    """Tensors stay on the device, so this finds how large their integers may be."""
    limit = INT32_MAX
    while True:
        try:
            interpreter = _Interpreter(program, tensors, sizes, limit)
            result = to_float(interpreter.scalar_result())
            break
        except IntegerWidthError:
            if limit <= _LEAST_LIMIT:
                raise
            limit //= 2
    expression = _expression(interpreter.sheet, result, len(tensors))
    limits = tuple(
        (at, limit)
        for at in expression.tensors
        if _element_bounds(tensors[at], None) != _element_bounds(tensors[at], limit)
    )
    return _with_literals(expression, _varying_numbers(expression))._replace(limits=limits)
