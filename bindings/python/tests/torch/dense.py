"""Attention with its whole score matrix, in f64, and how the tests compare with it."""

import pytest
import torch
from torch.nn.attention import flex_attention as pytorch


def on(*backends):
    return pytest.mark.parametrize("place", backends, indirect=True)


# Each new variant costs lavapipe a compile, so breadth runs on the reference and on a real GPU.
broadly = on("reference", "cuda")
everywhere = on("reference", "vulkan", "cuda")


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def inputs(q_len=21, kv_len=37, *, batch=2, heads=4, kv_heads=4, dim=16, dtype=torch.float32):
    shapes = ((heads, q_len), (kv_heads, kv_len), (kv_heads, kv_len))
    return [leaf(batch, *shape, dim, dtype=dtype) for shape in shapes]


def attention(q, k, v, score_mod=None, mask_mod=None):
    """The output, the LSE and the row maximum. The functions get indices that broadcast."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.double() @ k.mT * q.shape[3] ** -0.5
    indices = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    if score_mod:
        scores = score_mod(scores, *indices)
    if mask_mod:
        scores = scores.masked_fill(~mask_mod(*indices), -torch.inf)
    empty = scores.isneginf().all(3, keepdim=True)
    safe = scores.masked_fill(empty, 0)
    lse = safe.logsumexp(3).masked_fill(empty[..., 0], -torch.inf)
    return safe.softmax(3).masked_fill(empty, 0) @ v, lse, scores.amax(3)


def eager_flex_attention(*args, **kwargs):
    """PyTorch's own, without the pass through Dynamo that would take a second for each function."""
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.setattr(pytorch, "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG", True)
        return pytorch.flex_attention(*(x.detach() for x in args[:3]), *args[3:], **kwargs)


def assert_close(found, expected, bound=2e-5):
    assert found.shape == expected.shape
    found, expected = found.detach().double(), expected.detach().double()
    finite = expected.isfinite()
    assert torch.equal(found[~finite], expected[~finite])
    assert (found - expected)[finite].norm() <= bound * expected[finite].norm()


def assert_same_function(found, expected, leaves, bound=2e-5):
    """The values agree, and so do the gradients of a random sum of them."""
    assert_close(found, expected, bound)
    weights = torch.randn_like(found)
    ours = torch.autograd.grad(found, leaves, weights)
    theirs = torch.autograd.grad(expected, leaves, weights.to(expected.dtype))
    for each in zip(ours, theirs, strict=True):
        assert_close(*each, 2 * bound)
