"""Tracing under torch.compile.

Dynamo runs a score_mod or a mask_mod on tensors of rank 0, as it does for PyTorch's own
flex_attention. So it guards what the function reads, and the function's operations land in its
graph. When that graph runs, be it for results or for a backend to trace it, those tensors are
symbols, and so the operations leave nothing behind but a program.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.utils import _disable_side_effect_safety_checks_for_current_subtracer
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from ._recall import recall
from ._trace import Recorder, Symbol, Traced

Function = Callable[..., Any] | None

_thread = threading.local()


@torch.compiler.assume_constant_result
def _announce_dynamo() -> bool:
    """Dynamo calls this as it reads it, and leaves it out of the graph."""
    _thread.in_dynamo = True
    return True


@torch.compiler.allow_in_graph
def _arguments(device: torch.device) -> Sequence[Any]:
    if not vars(_thread).pop("in_dynamo", False):
        return Recorder(device).arguments()
    # With a gradient, an autograd.Function stays whole, and is refused rather than inlined.
    score = torch.zeros((), dtype=torch.float32, device=device, requires_grad=True).clone()
    return [score, *(torch.zeros((), dtype=torch.int64, device=device) for _ in range(4))]


@torch.compiler.allow_in_graph
def _getitem(anchor: Any, tensor: Any, index: Any) -> Any:
    if isinstance(anchor, Symbol):
        return anchor.recorder.call("getitem", (tensor, index))
    items = index if isinstance(index, tuple) else (index,)
    return tensor[tuple(0 if _is_scalar(item) else item for item in items)].clone()


def _is_scalar(item: object) -> bool:
    return isinstance(item, Tensor) and item.dim() == 0


class _Indexing(TorchFunctionMode):
    """PyTorch would read an index of rank 0, and make a number of it."""

    def __init__(self, anchor: Tensor) -> None:
        super().__init__()
        self.anchor = anchor

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__getitem__:
            index = args[1]
            if any(_is_scalar(item) for item in (index if isinstance(index, tuple) else (index,))):
                return _getitem(self.anchor, args[0], index)
        return function(*args, **(kwargs or {}))


def _enter_and_leave(mode: _Indexing) -> None:
    with mode:
        pass


def _finish(anchor: Any, result: Any) -> Traced | None:
    if anchor is None:
        return None
    if isinstance(anchor, Symbol):
        return anchor.recorder.finish(result)
    return ("t0", (), ()), [result] if isinstance(result, Tensor) else []


def tracing(consume: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `f(score_mod, mask_mod, device, *args)` of `consume(score, mask, *args)`.

    `args` and the result are tensors and constants, in plain tuples and lists.
    """

    def call(score_mod: Function, mask_mod: Function, device: torch.device, *args: Any) -> Any:
        if is_dynamo_compiling():
            return in_graph(score_mod, mask_mod, device, *args)
        score = None if score_mod is None else recall(score_mod, device, score=True)
        mask = None if mask_mod is None else recall(mask_mod, device, score=False)
        return consume(score, mask, *args)

    outside_dynamo = torch.compiler.disable(call)

    @torch.compiler.allow_in_graph
    def omniattn_call(recorded: Sequence[tuple[Any, Any]], *args: Any) -> Any:
        return consume(*(_finish(*each) for each in recorded), *args)

    def in_graph(score_mod: Function, mask_mod: Function, device: torch.device, *args: Any) -> Any:
        if not is_dynamo_compiling():
            return outside_dynamo(score_mod, mask_mod, device, *args)
        # At a graph break in a loop Dynamo gives up the whole frame, so no symbol leaves a graph.
        recorded: list[tuple[Any, Any]] = []
        for function, first in ((score_mod, 0), (mask_mod, 1)):
            if function is None:
                recorded.append((None, None))
                continue
            _announce_dynamo()
            arguments = _arguments(device)
            mode = _Indexing(arguments[1])
            # Dynamo takes the first use of a mode for a side effect, which a checkpoint forbids.
            _disable_side_effect_safety_checks_for_current_subtracer(_enter_and_leave, mode)
            with mode:
                recorded.append((arguments[1], function(*arguments[first:])))
        return omniattn_call(recorded, *args)

    return call
