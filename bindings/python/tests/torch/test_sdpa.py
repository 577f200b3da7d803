import pytest
import torch
from dense import assert_close, assert_same_function, broadly, everywhere, inputs, leaf, on
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.utils.checkpoint import checkpoint

import omniattn
from omniattn.torch import scaled_dot_product_attention as sdpa


def check(q, k, v, mask=None, bound=2e-5, **options):
    """Against PyTorch's function in f64."""
    is_bias = mask is not None and mask.is_floating_point()
    wide = [x.double() for x in (q, k, v)]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = functional.scaled_dot_product_attention(
            *wide, mask.double() if is_bias else mask, **options
        )
    leaves = [x for x in (q, k, v, mask) if x is not None and x.requires_grad]
    assert_same_function(sdpa(q, k, v, mask, **options), expected, leaves, bound)


@everywhere
def test_causal_is_top_left_with_grouped_heads(place, request):
    check(*inputs(kv_heads=2), is_causal=True, enable_gqa=True, scale=0.4)
    assert omniattn.last_call().device.startswith(request.node.callspec.params["place"])


@broadly
@pytest.mark.parametrize("kind", ["bool", "float"])
@pytest.mark.parametrize("shape", [(21, 37), (37,), (4, 1, 37), (2, 1, 21, 1), (2, 4, 21, 37)])
def test_masks_broadcast(place, kind, shape):
    mask = torch.rand(shape) > 0.4 if kind == "bool" else leaf(*shape)
    mask.requires_grad_(kind == "float" and shape[-1] > 1)  # a row's constant has no gradient
    check(*inputs(), mask)


@broadly
@pytest.mark.parametrize("kind", ["bool", "float"])
def test_rows_that_see_nothing_give_zeros(place, kind):
    visible = torch.rand(2, 1, 21, 37) > 0.5
    visible[1, :, 3] = False
    bias = torch.randn(visible.shape).masked_fill(~visible, -torch.inf).requires_grad_()
    check(*inputs(), visible if kind == "bool" else bias)


def test_a_huge_negative_bias_hides_even_a_whole_row(place):
    q, k, v = inputs()
    bias = torch.zeros(21, 37)
    bias[:, 5:], bias[2] = torch.finfo().min, torch.finfo().min
    assert_close(sdpa(q, k, v, bias), functional.scaled_dot_product_attention(q, k, v, bias == 0))


@pytest.mark.parametrize(
    ("q", "k", "v", "mask", "gqa"),
    [
        ((), (), (), (), False),
        ((3,), (3,), (3,), (3,), False),
        ((2, 3, 4), (2, 3, 4), (2, 3, 4), (2, 1, 1), False),
        ((2, 3, 4), (3, 2), (2, 1, 2), (4,), True),
        ((2, 4), (1, 1), (1, 1), (1, 1), False),
        ((1,), (2, 4), (2, 4), (), False),
        ((2, 6), (2, 2), (2, 3), (), True),
    ],
)
def test_leading_axes(place, q, k, v, mask, gqa):
    check(leaf(*q, 5, 8), leaf(*k, 7, 8), leaf(*v, 7, 3), leaf(*mask, 5, 7), enable_gqa=gqa)


@broadly
def test_any_strides(place):
    q = leaf(2, 21, 4, 17)[..., 1:].transpose(1, 2)
    k, v = leaf(2, 4, 16, 37).mT, leaf(1, 1, 37, 16).expand(2, 4, 37, 16)
    check(q, k, v)
    out = sdpa(q, k, v)
    assert out.transpose(1, 2).is_contiguous()
    expected = functional.scaled_dot_product_attention(q, k, v)
    assert_close(*(torch.autograd.grad(x.sum(), q)[0] for x in (out, expected)), 1e-4)


@pytest.mark.parametrize("only", range(4))
def test_one_gradient_alone(place, only):
    operands = [*inputs(), leaf(21, 37)]
    check(*(x.requires_grad_(at == only) for at, x in enumerate(operands)))


@everywhere
@pytest.mark.parametrize("sizes", [{"q_len": 0}, {"kv_len": 0}, {"batch": 0}])
def test_empty(place, sizes):
    q, k, v = inputs(**sizes, kv_heads=2)
    out = sdpa(q, k, v, is_causal=True, enable_gqa=True)
    assert out.shape == q.shape
    assert not any(x.any() for x in (out, *torch.autograd.grad(out.sum(), (q, k, v))))


@broadly
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float16, 1.5e-3), (torch.bfloat16, 8e-3)])
def test_sixteen_bits(place, dtype, bound):
    check(*inputs(150, 300, dim=64, batch=1, dtype=dtype), leaf(300, dtype=dtype), bound)


@broadly
def test_autocast(place):
    q, k, v = inputs()
    with torch.autocast(place.type, torch.bfloat16):
        out = sdpa(q, k, v.bfloat16())
    assert torch.equal(out, sdpa(q.bfloat16(), k.bfloat16(), v.bfloat16()))
    assert torch.autograd.grad(out.sum(), q)[0].dtype == torch.float32


@pytest.mark.parametrize(("bias", "diagonal"), [(causal_upper_left, 0), (causal_lower_right, 16)])
def test_causal_bias_objects(place, bias, diagonal):
    q, k, v = inputs()
    visible = torch.ones(21, 37, dtype=torch.bool).tril(diagonal)
    assert_close(sdpa(q, k, v, bias(21, 37)), sdpa(q, k, v, visible))


@broadly
def test_dropout_follows_the_generator(place):
    q, k, _ = inputs(kv_len=32)
    v = torch.eye(32).expand(2, 4, 32, 32).clone().requires_grad_()  # the output is the weights

    def seeded(function):
        torch.manual_seed(1)
        return function(q, k, v, None, 0.25)

    out = seeded(sdpa)
    assert not torch.equal(out, sdpa(q, k, v, dropout_p=0.25))
    assert (out == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    expected = ((q @ k.mT / 4).softmax(3) * (out != 0) / 0.75) @ v
    recomputed = seeded(lambda *args: checkpoint(sdpa, *args, use_reentrant=False))
    assert torch.equal(recomputed, out)
    assert_same_function(recomputed, expected, (q, k, v))
    assert not sdpa(q, k, v, dropout_p=1.0).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda q, k, v: sdpa(q.double(), k.double(), v.double()), "query is torch.float64"),
        (lambda q, k, v: sdpa(q, k.half(), v), "not of one dtype"),
        (lambda q, k, v: sdpa(q, k[:, :2], v[:, :2]), "enable_gqa"),
        (lambda q, k, v: sdpa(q, k[:, :3], v[:, :3], enable_gqa=True), "do not divide"),
        (lambda q, k, v: sdpa(q, k[..., :8], v), "k"),
        (lambda q, k, v: sdpa(q, k, v[:, :, :5]), "v"),
        (lambda q, k, v: sdpa(q, k, v, torch.ones(20, 37)), r"attn_mask has the shape \(20, 37\)"),
        (lambda q, k, v: sdpa(q, k, v, torch.ones(37).long()), "attn_mask is torch.int64"),
        (lambda q, k, v: sdpa(q, k.to("meta"), v), "key is on meta"),
        (lambda q, k, v: sdpa(q, k, v, dropout_p=1.5), "dropout_p is 1.5"),
        (lambda q, k, v: torch.autograd.grad(sdpa(q, k, v).sum(), q, create_graph=True), "second"),
    ],
)
def test_refusals(place, call, message):
    with pytest.raises(omniattn.Error, match=rf"\b{message}"):
        call(*inputs())


def test_a_tangent_is_not_dropped(place):
    q, k, v = (x.detach() for x in inputs())
    with torch.autograd.forward_ad.dual_level(), pytest.raises(omniattn.Error, match="forward-m"):
        sdpa(torch.autograd.forward_ad.make_dual(q, q), k, v)


def test_deterministic_mode_refuses_sums_in_any_order(place, monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    check(*inputs(), leaf(2, 4, 21, 37))
    with pytest.raises(omniattn.UnsupportedError, match="any order"):
        check(*inputs(), leaf(21, 37))


@on("cuda")
def test_long_backward_calls_repeat_while_they_share_the_gpu(place):
    """On sm_90 their blocks wait for each other, and two such kernels cannot both be resident."""
    qkv = inputs(4096, 4096, batch=2, heads=12, kv_heads=12, dim=64, dtype=torch.float16)

    def gradients():
        own = [x.detach().requires_grad_() for x in qkv]
        return torch.autograd.grad(sdpa(*own), own, qkv[0])

    alone = gradients()
    torch.cuda.synchronize()
    streams = [torch.cuda.Stream(priority=-index) for index in range(3)]
    together = []
    for stream in streams * 10:
        with torch.cuda.stream(stream):
            together.append(gradients())
    torch.cuda.synchronize()
    assert all(torch.equal(a, b) for each in together for a, b in zip(each, alone, strict=True))
    theirs = torch.autograd.grad(functional.scaled_dot_product_attention(*qkv), qkv, qkv[0])
    for ours, expected in zip(alone, theirs, strict=True):
        assert_close(ours, expected, 4e-3)
