"""What score_mod and mask_mod may do, against the same functions on PyTorch's tensors."""

import random
import sys

import dense
import numpy as np
import pytest
import torch
from dense import assert_close, assert_same_function, inputs
from torch.nn import functional

from omniattn.torch import TraceError, create_block_mask, flex_attention
from omniattn.torch._elementwise import ELEMENTWISE
from omniattn.torch._vectors import VECTOR_OPERATIONS

_numbers = torch.Generator().manual_seed(0)
TABLE = torch.randn(4, 64, generator=_numbers)
SMALL = torch.randint(-100, 100, (64,), generator=_numbers)
VECTORS = torch.randn(64, 3, generator=_numbers)


def augmented(s, b, h, q, kv):
    alias = s = s * 1
    s += TABLE[h, kv]
    s.mul_(0.5)
    return alias


def t5_bucket(s, b, h, q, kv):
    distance = (kv - q).abs()
    far = 8 + (torch.log(distance.float() / 8) / np.log(5) * 8).to(torch.long)
    return (
        s + TABLE[h, torch.where(distance < 8, distance, torch.min(far, torch.full_like(far, 15)))]
    )


UNARY = (
    "abs ceil cos cosh erf erfc exp exp2 expm1 floor neg positive round sigmoid sign sin sinh "
    "square tanh trunc clone contiguous"
)
ACTIVATIONS = "elu gelu hardtanh leaky_relu logsigmoid mish relu silu softplus"
SCORES = {
    **{name: lambda s, *_, f=name: getattr(s, f)() * 0.3 + s for name in UNARY.split()},
    **{name: lambda s, *_, f=name: getattr(functional, f)(s) for name in ACTIVATIONS.split()},
    **{
        name: lambda s, *_, f=name: getattr(torch, f)(s * s + 1)
        for name in ["log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal"]
    },
    "tan": lambda s, *_: (s / 9).tan(),
    "gelu_tanh": lambda s, *_: functional.gelu(s, approximate="tanh") + torch.special.expit(s),
    "reflected": lambda s, b, h, q, kv: 2 / (3 + s * s) - (1 - s) + 2**s / 9,
    "reflected_bits": lambda s, b, h, q, kv: s + (9 // (h + 1) ^ 7 % (kv + 1) | 1 << h & 9 >> b),
    "numpy": lambda s, b, h, q, kv: np.float32(2) * s + kv % np.int64(3),
    "tensor_first": lambda s, b, h, q, kv: (
        TABLE[0, 1] * s + (TABLE[0, 2] > s) - SMALL[3] // (kv + 1)
    ),
    "alpha": lambda s, b, h, q, kv: torch.add(s, kv, alpha=0.1).sub(q - kv, alpha=0.3),
    "power": lambda s, b, h, q, kv: s**2 / 9 - (q - kv) ** 2 / 500 + (s / 3) ** 3 + 2**h * s / 9,
    "ties": lambda s, b, h, q, kv: s + ((kv - q) / 2).round() % 3,
    "division": lambda s, b, h, q, kv: s + (q - kv) // 9 + (q - kv) % -3 + (q - kv).fmod(4),
    "truncated": lambda s, b, h, q, kv: s + torch.div(q - kv, -7, rounding_mode="trunc"),
    "clamp": lambda s, b, h, q, kv: s.clamp(-1, 0.5) + s.clamp_min(0.2) + s.clamp_max(kv / 30),
    "extremes": lambda s, b, h, q, kv: torch.maximum(s, -s / 2) + torch.minimum(q, kv) / 9,
    "where": lambda s, b, h, q, kv: torch.where(q >= kv, s, -torch.inf).where(kv > 0, s * 2),
    "masked_fill": lambda s, b, h, q, kv: s.masked_fill(kv % 3 == 0, torch.finfo(torch.half).min),
    "lerp": lambda s, b, h, q, kv: torch.lerp(s, TABLE[h, kv].type_as(s), 0.3),
    "finite": lambda s, b, h, q, kv: s + (1 / kv).isinf() + (kv / kv).isnan() * (q / 2).isfinite(),
    "filled": lambda s, b, h, q, kv: s * torch.ones_like(s) + torch.zeros_like(q) + s.new_tensor(2),
    "negative_index": lambda s, b, h, q, kv: s + TABLE[h, q - kv] + TABLE[-1, SMALL[kv] // 2],
    "slices": lambda s, b, h, q, kv: s + TABLE[1:, 3::2][h % 3, kv // 2].to(s.device, s.dtype),
    "narrow_types": lambda s, b, h, q, kv: s + (SMALL.char()[kv] * 3) / 99 + (q * kv).byte() / 99,
    "hash": lambda s, b, h, q, kv: s + ((q * 2654435761 + (kv * 40503 << 20) ^ kv) & 255) / 99,
    "augmented": augmented,
    "t5_bucket": t5_bucket,
}

# PyTorch's indices broadcast in the tests above. These need them to be scalars.
VECTOR_SCORES = {
    "dot": lambda s, b, h, q, kv: s + VECTORS[q] @ VECTORS[kv] + TABLE[h][kv] + TABLE[..., kv][1],
    "norm": lambda s, b, h, q, kv: s - (VECTORS[q] - VECTORS[kv]).square().sum(-1).sqrt(),
    "reduce": lambda s, b, h, q, kv: (
        s + VECTORS[kv].mean() + VECTORS[kv].prod() + VECTORS[kv].max()
    ),
    "outer": lambda s, b, h, q, kv: s + (VECTORS[q][:, None] * VECTORS[kv][:2]).amax(1).amin(),
    "any": lambda s, b, h, q, kv: s + (SMALL[:5] % 37 == kv).any() + (VECTORS[kv] > -1).all(),
    "stack": lambda s, b, h, q, kv: torch.stack([s, kv / 9]).view(1, 2).squeeze(0).min(),
    "new": lambda s, b, h, q, kv: (
        s + (s.new_ones(2) + s.new_zeros(()) + s.new_full((), 2)).sum() * s
    ),
    "shape": lambda s, b, h, q, kv: s * VECTORS[q].shape[0] / (s + q).unsqueeze(0).reshape(-1).ndim,
}


@pytest.mark.parametrize("name", SCORES)
def test_scores(place, name):
    q, k, v = inputs()
    expected = dense.attention(q, k, v, SCORES[name])[0]
    assert_same_function(flex_attention(q, k, v, SCORES[name]), expected, (q, k, v))


@pytest.mark.parametrize("name", VECTOR_SCORES)
def test_scores_with_vectors(place, name):
    arguments = (*inputs(), VECTOR_SCORES[name])
    assert_close(flex_attention(*arguments), dense.eager_flex_attention(*arguments))


def test_the_manual_lists_every_operation(request):
    manual = (request.config.rootpath / "docs/pytorch.md").read_text()
    names = {name.removeprefix("Tensor.") for name in (*ELEMENTWISE, *VECTOR_OPERATIONS)}
    unlisted = {name for name in names if f"`{name}`" not in manual}
    assert unlisted == {"getitem", "lshift", "rshift", "log_sigmoid"}  # spelled otherwise


def random_integer(rng, depth):
    if depth == 0:
        return rng.choice(["q", "kv", "SMALL[kv]", "SMALL.short()[q]", "SMALL.int()[q - kv]"])
    x, y = random_integer(rng, depth - 1), random_integer(rng, rng.randrange(depth))
    number = rng.choice([1, 3, 16, -5, 1000, 65536, 2**31 - 1, 2**33 + 1])
    return rng.choice(
        [
            *(f"({x} {sign} {y})" for sign in "+-*&|^"),
            *(f"({x}.long() {sign} {number})" for sign in ("+", "*", "//", "%", "&")),
            *(f"({x} {sign} ({y} & 7))" for sign in ("<<", ">>")),
            *(f"torch.{name}({x}, {y})" for name in ("minimum", "maximum")),
            *(f"(~{x})", f"(-{x})", f"abs({x})", f"torch.where({x} < {y}, {x}, {y})"),
        ]
    )


def test_integers_are_pytorchs_or_refused(place):
    rng, traced = random.Random(1), 0
    indices = torch.meshgrid(torch.arange(40), torch.arange(40), indexing="ij")
    for _ in range(300):
        text = f"lambda b, h, q, kv: {random_integer(rng, 3)} > {random_integer(rng, 2)}"
        mask_mod = eval(text)
        try:
            mask = create_block_mask(mask_mod, 1, 1, 40, 40, place, 1)
        except TraceError as error:
            assert "32-bit" in str(error), text  # noqa: PT017
            continue
        traced += 1
        assert torch.equal(mask.to_dense()[0, 0].bool(), mask_mod(0, 0, *indices)), text
    assert 200 < traced < 300


def test_logic_and_huge_limits(place):
    def mask_mod(b, h, q, kv):
        near = torch.logical_and(q - kv < sys.maxsize, (q - kv).clamp(max=sys.maxsize) < 9)
        return torch.logical_xor(near, kv % 2).logical_or(q == 3) + torch.logical_not(kv) * (q > 5)

    q, k, v = inputs()
    out = flex_attention(q, k, v, None, create_block_mask(mask_mod, 1, 1, 21, 37, place))
    assert_close(out, dense.attention(q, k, v, None, mask_mod)[0])


def test_large_integers_in_a_scores_tensor_are_refused(place):
    def score_mod(s, b, h, q, kv):
        return s - (times[q] - times[kv]).abs() / 2**24

    q, k, v = inputs()
    times = torch.arange(37) * 2**24
    assert_close(flex_attention(q, k, v, score_mod), dense.attention(q, k, v, score_mod)[0])
    times *= 2
    with pytest.raises(TraceError, match="beyond 1073741823"):
        flex_attention(q, k, v, score_mod)


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.floor())
    backward = staticmethod(lambda ctx, gradient: gradient)


@pytest.mark.parametrize(
    ("score_mod", "message"),
    [
        (lambda s, b, h, q, kv: s if q > kv else -s, "a Python condition"),
        (lambda s, b, h, q, kv: s + max(q, kv), "a Python condition"),
        (lambda s, b, h, q, kv: s + [1, 2, 3, 4][h], "an index of a list"),
        (lambda s, b, h, q, kv: s + q.item(), "as a Python number"),
        (lambda s, b, h, q, kv: torch.atan(s), "atan, which expressions do not have"),
        (lambda s, b, h, q, kv: s.round(decimals=2), "round with these arguments"),
        (lambda s, b, h, q, kv: s + s.detach(), "detach"),
        (lambda s, b, h, q, kv: StraightThrough.apply(s), "autograd.Function"),
        (lambda s, b, h, q, kv: torch.zeros(()).add_(s), "in place"),
        (lambda s, b, h, q, kv: s + (q * 2**30) % 7, "remainder of an integer .* 32-bit"),
        (lambda s, b, h, q, kv: s + TABLE[h], r"one element, but returned .* \(64,\)"),
        (lambda s, b, h, q, kv: s + torch.ones(300), r"shape \(300,\)"),
        (lambda s, b, h, q, kv: s + TABLE[h, q / 2], "an index of torch.float32"),
        (lambda s, b, h, q, kv: s + np.ones(3), "type ndarray"),
        (lambda s, b, h, q, kv: None, "returned None"),
    ],
)
def test_refusals_name_the_cause(place, score_mod, message):
    with pytest.raises(TraceError, match=message):
        flex_attention(*inputs(), score_mod)


def test_a_mask_must_be_bool(place):
    with pytest.raises(TraceError, match=r"mask_mod must return torch\.bool"):
        create_block_mask(lambda b, h, q, kv: q - kv, 1, 1, 8, 8, place)
