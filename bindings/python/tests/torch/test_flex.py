import types

import dense
import pytest
import torch
from dense import assert_close, assert_same_function, broadly, everywhere, inputs, leaf, on
from torch.nn.attention import flex_attention as pytorch

import omniattn
from omniattn.torch import _mask_build, _mask_cache, _recall, create_block_mask, flex_attention

builders = pytest.mark.parametrize("build", [create_block_mask, pytorch.create_block_mask])


def causal(b, h, q, kv):
    return q >= kv


def documents(ids):
    return lambda b, h, q, kv: (ids[b, q] == ids[b, kv]) & (q >= kv) & (q != 7)


def assert_masks(block_mask, mask_mod, q, k, v):
    assert_close(
        flex_attention(q, k, v, None, block_mask), dense.attention(q, k, v, None, mask_mod)[0]
    )


@everywhere
def test_score_mask_and_statistics_with_every_gradient(place):
    q, k, v = inputs(150, 150, heads=2, kv_heads=1)
    table, gain, unused = leaf(2, 300), leaf(), leaf(3)
    mask_mod = documents(torch.randint(3, (2, 150)).sort().values)

    def score_mod(score, b, h, q, kv):
        unused[h]
        return score * gain + table[h, kv - q]

    mask = create_block_mask(mask_mod, 2, None, 150, 150, place)
    request = pytorch.AuxRequest(lse=True, max_scores=True)
    out, aux = flex_attention(q, k, v, score_mod, mask, enable_gqa=True, return_aux=request)
    expected, lse, maxima = dense.attention(q, k, v, score_mod, mask_mod)
    assert_close(aux.lse, lse)
    assert_close(aux.max_scores, maxima)
    assert not aux.max_scores.requires_grad
    assert not torch.autograd.grad(out.sum(), unused, retain_graph=True)[0].any()
    both = (x + y.clamp(min=-9)[..., None] for x, y in ((out, aux.lse), (expected, lse)))
    assert_same_function(*both, (q, k, v, table, gain))


def test_the_lse_alone_has_a_gradient(place):
    q, k, v = inputs()
    _, lse = flex_attention(q, k, v, return_lse=True)
    assert_same_function(lse, dense.attention(q, k, v)[1], (q, k))


def test_keys_shared_by_a_batch(place):
    q, k, v = leaf(3, 2, 9, 8), leaf(1, 2, 9, 8), leaf(1, 2, 9, 8)
    out = flex_attention(q, k, v, block_mask=create_block_mask(causal, 3, None, 9, 9, place))
    assert_same_function(out, dense.attention(q, k, v, None, causal)[0], (q, k, v))


@pytest.mark.parametrize("block", [128, 16, (32, 8)])
@pytest.mark.parametrize("lengths", [(70, 70), (33, 300), (256, 128)])
def test_block_masks_are_pytorchs(place, block, lengths):
    def mask_mod(b, h, q, kv):
        return (q + 40 * h >= kv) & (kv % 100 < 70)

    arguments = (mask_mod, 2, 3, *lengths, place, block)
    ours, theirs = create_block_mask(*arguments), pytorch.create_block_mask(*arguments)
    assert type(ours) is pytorch.BlockMask
    assert ours.mask_mod is mask_mod
    torch.testing.assert_close(ours.as_tuple()[:-1], theirs.as_tuple()[:-1])


def test_a_long_mask_is_never_dense(place):
    mask = create_block_mask(causal, None, None, 1 << 17, 1 << 17, place)  # 17 GB of bools
    assert mask.full_kv_num_blocks.sum() == 1024 * 1023 // 2


@broadly
def test_lists_decide_and_the_function_refines_partial_blocks(place):
    def lists(*columns):
        return torch.tensor([[[1, 1]]]).int(), torch.tensor([[[[c, 0, 0] for c in columns]]]).int()

    def odd(b, h, q, kv):
        return (kv + h) % 2 == 1

    def meaning(b, h, q, kv):
        full, partial = (torch.tensor(columns)[q // 16] == kv // 16 for columns in ([2, 0], [0, 1]))
        return full | (partial & odd(b, h, q, kv))

    mask = pytorch.BlockMask.from_kv_blocks(*lists(0, 1), *lists(2, 0), 16, odd, (21, 37))
    assert_masks(mask, meaning, *inputs())
    only_lists = pytorch.BlockMask.from_kv_blocks(*lists(2, 2), BLOCK_SIZE=16, seq_lengths=(21, 37))
    assert_masks(only_lists, lambda b, h, q, kv: kv >= 32, *inputs())


def test_a_slice_of_a_mask_serves_a_decode_step(place):
    whole = create_block_mask(causal, None, None, 64, 64, place, 16)
    for position in (15, 16, 40):
        step = whole[:, :, position // 16]
        step.mask_mod = lambda b, h, q, kv: q + position >= kv  # noqa: B023
        step.seq_lengths = (1, 64)
        assert_masks(step, step.mask_mod, *inputs(1, 64))


@broadly
@builders
@pytest.mark.parametrize("mode", ["contents", "versions", "inference"])
def test_a_mask_is_rebuilt_when_it_changes_and_only_then(place, build, mode, monkeypatch):
    if mode == "versions":  # as on a GPU
        monkeypatch.setattr(_mask_cache, "_counts_changes", lambda tensor: True)
    builds, from_lists = [], _mask_build.from_lists
    monkeypatch.setattr(_mask_cache, "_by_contents", [])
    monkeypatch.setattr(_mask_build, "from_lists", lambda *a: builds.append(a) or from_lists(*a))

    def mask_mod(b, h, q, kv):
        return (ids[q] == ids[kv]) & (q - kv < width)

    def builds_in_two_calls():
        builds.clear()
        assert_masks(mask, mask_mod, q, k, v)
        assert_masks(mask, mask_mod, q, k, v)
        return len(builds)

    with torch.inference_mode(mode == "inference"):
        q, k, v = inputs(37, 37)
        ids, width = torch.arange(37) // 10, 5
        mask = build(mask_mod, None, None, 37, 37, place)
        assert builds_in_two_calls() == (build is not create_block_mask)
        ids[:15] = 0
        assert builds_in_two_calls() == 1
        ids = torch.arange(37) // 4
        assert builds_in_two_calls() == 1
        width = 2
        assert builds_in_two_calls() == 1
        mask.kv_num_blocks.zero_()
        assert not flex_attention(q, k, v, None, mask).any()


@broadly
def test_a_score_is_never_stale_and_its_numbers_stop_compiling(place, monkeypatch):
    texts, forward = set(), omniattn._prepare.forward

    def noting(device, **fields):
        texts.add(fields["score"])
        return forward(device, **fields)

    def score_mod(score, b, h, q, kv):
        return score + slopes[h] * ((q + offset - kv) % 7) * gain

    monkeypatch.setattr(omniattn._prepare, "forward", noting)
    q, k, v = inputs()
    for offset in range(5):
        slopes, gain = torch.randn(4), 0.5 + offset
        for _ in range(2):
            assert_close(flex_attention(q, k, v, score_mod), dense.attention(q, k, v, score_mod)[0])
            slopes.neg_()
    assert len(texts) == 2


GAIN = 1.0


def test_no_way_of_capturing_goes_stale(place, monkeypatch):
    first, second, counter = torch.randn(37), torch.randn(37), [0]
    holder = types.SimpleNamespace(gain=1.0)

    def inner(kv, gain=1.0):
        return first[kv] * gain

    functions = [
        lambda s, b, h, q, kv: s * GAIN,
        lambda s, b, h, q, kv: s + inner(kv),
        lambda s, b, h, q, kv: s + first[kv] - 2 * second[kv],
        lambda s, b, h, q, kv: s + (first * 2)[kv],
        lambda s, b, h, q, kv: s * float(first[0]) if first[1] > 0 else s / len(first),
        lambda s, b, h, q, kv: s * holder.gain,
        lambda s, b, h, q, kv: s * (counter[0] + 1),
    ]
    q, k, v = inputs()
    for step in range(4):
        for score_mod in functions * 2:
            assert_close(flex_attention(q, k, v, score_mod), dense.attention(q, k, v, score_mod)[0])
        first.neg_()
        first, second = (first, first) if step == 0 else (torch.randn(37 + step), first)
        monkeypatch.setitem(globals(), "GAIN", step + 2.0)
        holder.gain, counter[0], inner.__defaults__ = step + 2.0, step + 1, (step + 2.0,)


def test_a_simple_function_is_traced_once(place, monkeypatch):
    def make(slopes):
        return lambda s, b, h, q, kv: s + torch.tanh(slopes[h] * (kv - q).to(s.dtype))

    q, k, v = inputs()
    flex_attention(q, k, v, make(torch.randn(4)))
    monkeypatch.delattr(_recall, "trace")
    score_mod = make(torch.randn(4))
    assert_close(flex_attention(q, k, v, score_mod), dense.attention(q, k, v, score_mod)[0])


def test_bad_block_masks(place):
    q, k, v = inputs()
    for shape in [(1, 1, 21, 36), (3, 1, 21, 37), (1, 2, 21, 37)]:
        with pytest.raises(ValueError, match=r"block_mask has the shape .* \(2, 4, 21, 37\)"):
            flex_attention(q, k, v, None, create_block_mask(causal, *shape, place))
    mask = create_block_mask(causal, 1, 1, 21, 37, place)
    mask.kv_indices.fill_(-1)
    with pytest.raises(ValueError, match="kv_indices lists a negative column"):
        flex_attention(q, k, v, None, mask)
    with pytest.raises(TypeError, match="block_mask must be a BlockMask"):
        flex_attention(q, k, v, None, torch.ones(21, 37))
    with pytest.raises(ValueError, match="BLOCK_SIZE is 0"):
        create_block_mask(causal, 1, 1, 21, 37, place, 0)


@on("cuda")
def test_a_cuda_graph_replays_a_training_step_on_its_own_stream(place):
    q, k, v = inputs(300, 300, dim=64, dtype=torch.float16)
    slopes, dout = leaf(4), torch.randn_like(q)
    mask = create_block_mask(documents(torch.arange(600).view(2, 300) // 70), 2, None, 300, 300)

    def step():
        out = flex_attention(q, k, v, lambda s, b, h, q, kv: s + slopes[h] * (kv - q) / 99, mask)
        return out.detach(), *torch.autograd.grad(out, (q, k, v), dout)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = step()
    with torch.no_grad():
        q.neg_()
        slopes.neg_()
    graph.replay()
    assert all(map(torch.equal, replayed, step()))
