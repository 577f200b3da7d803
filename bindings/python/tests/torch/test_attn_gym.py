"""The installed attn-gym's masks and modifiers, unchanged, against eager FlexAttention."""

import pytest
import torch
from attn_gym import masks, mods
from attn_gym.masks.causal import create_causal_block_mask_fast
from attn_gym.masks.vsa import generate_vsa_padding_mask_mod
from dense import assert_close, broadly, eager_flex_attention, inputs, on
from torch.nn.attention import flex_attention as pytorch

import omniattn
from omniattn.torch import TraceError, create_block_mask, flex_attention

BATCH, HEADS, TOKENS, BLOCK = 2, 2, 64, 16


def offsets():
    return torch.tensor([0, 9, 30, 31, TOKENS])


def top_tiles():
    return torch.rand(BATCH, HEADS, 4, 4).topk(2).indices.int()


def tile_sizes():
    return torch.tensor([16, 9, 16, 3])


def tree(nodes):
    parents = [-1, *((node - 1) // 2 for node in range(1, nodes))]
    return masks.build_tree_ancestor_matrix(parents, torch.get_default_device())


def graph():
    return torch.rand(BATCH, TOKENS, TOKENS) < 0.05


def rope(dim):
    return torch.randn(BATCH, HEADS, TOKENS, dim), torch.randn(BATCH, 1, TOKENS, dim), HEADS, 0.2


def edges():
    types = torch.randint(5, (BATCH, TOKENS, TOKENS))
    return torch.randn(HEADS, 4, 5), *mods.shortest_path_edge_types(graph(), types, 4)


# Each generator, and what makes its arguments on the test's device.
MASKS = {
    masks.batchify_mask_mod: lambda: (masks.causal_mask, 24),
    masks.generate_block_diffusion_mask: lambda: (32, 4),
    masks.generate_dilated_sliding_window: lambda: (20, 3),
    masks.generate_doc_mask_mod: lambda: (masks.generate_sliding_window(7), offsets()),
    masks.generate_global_sliding_window: lambda: (5, torch.arange(TOKENS) % 29 == 0),
    masks.generate_jetspec_training_mask_mod: lambda: (10, 6),
    masks.generate_jetspec_tree_causal_mask_mod: lambda: (0, tree(TOKENS)),
    masks.generate_morton_natten: lambda: (8, 8, 3, 5),
    masks.generate_natten: lambda: (8, 8, 3, 5),
    masks.generate_packed_causal_doc_mask_mod: lambda: (offsets(),),
    masks.generate_prefix_lm_mask: lambda: (19,),
    masks.generate_shared_prefix_mask_mod: lambda: (offsets(), torch.tensor([0, 0, 2, 2])),
    masks.generate_sliding_window: lambda: (11,),
    masks.generate_spatial_head_mask_mod: lambda: (4, 6, 10, 2, True, 8),
    masks.generate_sta_mask_mod_2d: lambda: ((6, 8), (4, 6), (2, 2), 10),
    masks.generate_sta_mask_mod_3d: lambda: ((3, 4, 4), (2, 2, 4), (1, 2, 2), 10),
    masks.generate_temporal_head_mask_mod: lambda: (4, 6, 10, 2),
    masks.generate_tiled_natten: lambda: (8, 8, 3, 5, 4, 2),
    masks.generate_vision_cross_attention_mask_mod: lambda: (torch.tensor([[3, 40], [30, 60]]), 32),
    masks.generate_vsa_mask_mod: lambda: (top_tiles(), BLOCK, tile_sizes()),
    generate_vsa_padding_mask_mod: lambda: (tile_sizes(), BLOCK),
}
SCORES = {
    mods.generate_activation_score_mod: lambda: (),
    mods.generate_alibi_bias: lambda: (HEADS,),
    mods.generate_graphormer_edge_bias: edges,
    mods.generate_graphormer_spatial_bias: lambda: (
        torch.randn(HEADS, 7),
        mods.shortest_path_distances(graph(), 5),
    ),
    mods.generate_mla_rope_score_mod: lambda: rope(32),
    mods.generate_sandwich_bias: lambda: (HEADS, TOKENS, 16, torch.get_default_device()),
    mods.generate_tanh_softcap: lambda: (2,),
}
# These do not run, and docs/pytorch.md says why.
REFUSED = {
    mods.generate_tanh_softcap: (lambda: (2, True), TraceError, r"torch\.ops\.approx\.tanh"),
    mods.generate_mla_rope_score_mod: (lambda: rope(64), omniattn.Error, "256"),
}


def each(table):
    return pytest.mark.parametrize("generate", table, ids=lambda function: function.__name__)


def operands():
    return inputs(TOKENS, TOKENS, batch=BATCH, heads=HEADS, kv_heads=HEADS)


def check(score_mod=None, mask_mod=None):
    q, k, v = operands()
    theirs = None
    if mask_mod:
        arguments = (mask_mod, BATCH, HEADS, TOKENS, TOKENS, q.device, BLOCK)
        theirs = pytorch.create_block_mask(*arguments)
    expected = eager_flex_attention(q, k, v, score_mod, theirs)
    assert_close(flex_attention(q, k, v, score_mod, theirs), expected)
    if mask_mod:
        assert_close(flex_attention(q, k, v, score_mod, create_block_mask(*arguments)), expected)


def test_no_generator_is_left_out():
    exported = {name for name in (*dir(masks), *dir(mods)) if name.startswith("generate_")}
    assert exported <= {function.__name__ for function in (*MASKS, *SCORES)}


@broadly
@each(MASKS)
def test_masks(place, generate):
    check(mask_mod=generate(*MASKS[generate]()))


@broadly
@each(SCORES)
def test_modifiers(place, generate):
    check(score_mod=generate(*SCORES[generate]()))


@on("vulkan")
@each([mods.generate_alibi_bias, mods.generate_graphormer_spatial_bias])
def test_modifiers_within_documents(place, generate):
    check(generate(*SCORES[generate]()), masks.generate_doc_mask_mod(masks.causal_mask, offsets()))
    assert omniattn.last_call().device.startswith("vulkan")


@broadly
def test_block_masks_that_it_lists_itself(place):
    q, k, v = operands()
    tiles, sizes = top_tiles(), tile_sizes()
    sparse = masks.generate_vsa_mask_mod(tiles, BLOCK, sizes)
    for block_mask, meaning in [
        (create_causal_block_mask_fast(1, 1, TOKENS, TOKENS, place, BLOCK), masks.causal_mask),
        (masks.create_vsa_block_mask(tiles, BLOCK, 4, sizes), sparse),
        (masks.create_vsa_flash_block_mask(tiles, BLOCK, 4, 8, sizes), sparse),
    ]:
        # Eager FlexAttention reads only the function, and not the lists.
        whole = pytorch.create_block_mask(meaning, BATCH, HEADS, TOKENS, TOKENS, place)
        expected = eager_flex_attention(q, k, v, None, whole)
        assert_close(flex_attention(q, k, v, None, block_mask), expected)


@each(REFUSED)
def test_the_manual_lists_what_is_refused(place, generate, request):
    arguments, error, reason = REFUSED[generate]
    with pytest.raises(error, match=reason):
        flex_attention(*operands(), generate(*arguments()))
    manual = (request.config.rootpath / "docs/pytorch.md").read_text()
    assert manual.count("| `generate_") == len(REFUSED)
    assert f"| `{generate.__name__}`" in manual
