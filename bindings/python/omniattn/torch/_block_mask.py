"""create_block_mask, which never makes the dense mask."""

import operator
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from .._errors import InvalidArgumentError
from .._mask import Mask
from . import _mask_build, _mask_cache
from ._attend import is_observed
from ._dynamo import tracing
from ._trace import Traced
from ._translate import Program

_LARGEST_BLOCK = 1024


def _build(
    program: Program, copies: Sequence[Tensor], sizes: Sequence[int], block: Sequence[int]
) -> tuple[Mask, Tensor]:
    distinct = _mask_build.distinct_sizes(program[0], tuple(sizes))
    mask = _mask_build.from_function(program, copies, distinct, (block[0], block[1]))
    return mask, torch.from_numpy(_mask_build.states_of(mask))


@torch.library.custom_op(
    "omniattn::block_states", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def _block_states(
    mask: str,
    integers: Sequence[int],
    floats: Sequence[float],
    tensors: Sequence[Tensor],
    sizes: Sequence[int],
    block: Sequence[int],
    device: torch.device,
) -> Tensor:
    program = (mask, tuple(integers), tuple(floats))
    states = _build(program, _mask_cache.host_copies(tensors), sizes, block)[1]
    return _empty_states(sizes, block, device).copy_(states)


def _empty_states(sizes: Sequence[int], block: Sequence[int], device: torch.device) -> Tensor:
    rows, columns = ((size + side - 1) // side for size, side in zip(sizes[2:], block, strict=True))
    return torch.empty((*sizes[:2], rows, columns), dtype=torch.uint8, device=device)


_block_states.register_fake(lambda *args: _empty_states(*args[-3:]))


@tracing
def _make_lists(
    _score: None, traced: Traced, sizes: Sequence[int], block: tuple[int, int], device: torch.device
) -> list[Tensor]:
    program, captured = traced
    if is_observed():
        states = _block_states(*program, [x.detach() for x in captured], sizes, block, device)
        return _mask_build.lists_of(states)
    copies = _mask_cache.host_copies(captured)
    mask, states = _build(program, copies, sizes, block)
    with torch.inference_mode(False):  # so that the lists count their changes
        on_host = [x.expand(*sizes[:2], *x.shape[2:]) for x in _mask_build.lists_of(states)]
        lists = [torch.empty(x.shape, dtype=x.dtype, device=device).copy_(x) for x in on_host]
    blocks = (program, lists[:4], captured, (*block, *sizes[2:]))
    _mask_cache.remember(blocks, tuple(sizes), on_host[:4] + copies, mask)
    return lists


def _size(name: str, value: int, least: int, most: int | None = None) -> int:
    size = value if isinstance(value, (int, torch.SymInt)) else operator.index(value)
    if size < least or (most is not None and size > most):
        limit = "or more" if most is None else f"to {most}"
        raise InvalidArgumentError(f"{name} is {size}, but must be {least} {limit}")
    return size


def create_block_mask(
    mask_mod: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor],
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: torch.device | str | int | None = None,
    BLOCK_SIZE: int | tuple[int, int] = 128,
    _compile: bool = False,
) -> BlockMask:
    """PyTorch's function of this name. The time that it takes follows the mask's edges."""
    if device is None:
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    sides = (BLOCK_SIZE, BLOCK_SIZE) if isinstance(BLOCK_SIZE, int) else BLOCK_SIZE
    block_q, block_kv = (_size("BLOCK_SIZE", side, 1, _LARGEST_BLOCK) for side in sides)
    leading = (1 if B is None else _size("B", B, 1), 1 if H is None else _size("H", H, 1))
    lengths = (_size("Q_LEN", Q_LEN, 0), _size("KV_LEN", KV_LEN, 0))
    place, block = torch.device(device), (block_q, block_kv)
    lists = _make_lists(None, mask_mod, place, (*leading, *lengths), block, place)
    return BlockMask(lengths, *lists, block, mask_mod)
