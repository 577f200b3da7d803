"""The Attention node tests of the installed onnx package, on Vulkan and with their tolerances."""

import importlib

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.runner import Runner

import omniattn

# A fused kernel never holds the score matrix, which these ask for as a fourth output.
NEED_SCORES = {
    "3d_with_past_and_present_qk_matmul",
    "3d_with_past_and_present_qk_matmul_bias",
    "3d_with_past_and_present_qk_matmul_softcap",
    "3d_with_past_and_present_qk_matmul_softmax",
    "4d_with_past_and_present_qk_matmul",
    "4d_with_past_and_present_qk_matmul_bias",
    "4d_with_past_and_present_qk_matmul_bias_3d_mask",
    "4d_with_past_and_present_qk_matmul_bias_3d_mask_causal",
    "4d_with_past_and_present_qk_matmul_bias_4d_mask",
    "4d_with_past_and_present_qk_matmul_bias_4d_mask_causal",
    "4d_with_qk_matmul",
    "4d_with_qk_matmul_bias",
    "4d_with_qk_matmul_softcap",
    "4d_with_qk_matmul_softmax",
    "23_fullymasked_qk_matmul_output_mode3_zero",
    "24_fullymasked_qk_matmul_output_mode3_zero",
    "24_qk_matmul_output_mode3_softmax_precision",
    "local_window_gqa_rank4_mask",
}


def attention_cases():
    """Importing a module registers its cases. collect_testcases would run every operator's.

    The rest of what it registers are the same cases spelled in other operators.
    """
    importlib.import_module(f"{node_cases.__name__}.attention")
    return {
        case.name.removeprefix("test_attention_"): case
        for case in node_cases._NodeTestCases
        if [node.op_type for node in case.model.graph.node] == ["Attention"]
    }


CASES = attention_cases()


def attention_node(
    device,
    q,
    k,
    v,
    attn_mask=None,
    past_key=None,
    past_value=None,
    nonpad_kv_seqlen=None,
    *,
    is_causal=0,
    scale=None,
    softcap=0.0,
    q_num_heads=None,
    kv_num_heads=None,
    left_window_size=-1,
    right_window_size=-1,
):
    """Y, present_key and present_value. An attribute that it does not know is an error."""
    heads_are_merged = q.ndim == 3
    if heads_are_merged:
        q, k, v = (
            array.reshape(*array.shape[:2], heads, -1).swapaxes(1, 2)
            for array, heads in ((q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads))
        )
    options = {"q_offset": 0}
    if past_key is not None:
        k, v = np.concatenate((past_key, k), axis=2), np.concatenate((past_value, v), axis=2)
        options = {"q_offset": past_key.shape[2]}
    elif nonpad_kv_seqlen is not None:
        options = {"kv_lens": nonpad_kv_seqlen}
    if attn_mask is not None:
        keyword, hidden = ("mask", False) if attn_mask.dtype == bool else ("bias", -np.inf)
        missing = [(0, 0)] * (attn_mask.ndim - 1) + [(0, k.shape[2] - attn_mask.shape[-1])]
        options[keyword] = np.pad(attn_mask, missing, constant_values=hidden)
    if (left_window_size, right_window_size) != (-1, -1):
        options["window"] = (left_window_size, right_window_size)
    out = omniattn.attention(
        q,
        k,
        v,
        device=device,
        causal=bool(is_causal),
        scale=scale,
        softcap=softcap or None,
        **options,
    )
    if heads_are_merged:
        out = out.swapaxes(1, 2).reshape(len(out), out.shape[2], -1)
    return out, k, v


def test_only_the_listed_cases_ask_for_scores():
    asking = {name for name, case in CASES.items() if any(case.model.graph.node[0].output[3:])}
    assert asking == NEED_SCORES
    assert (len(CASES), len(NEED_SCORES)) == (93, 18)


@pytest.mark.parametrize("name", sorted(CASES.keys() - NEED_SCORES))
def test_node(vulkan, name):
    case = CASES[name]
    (node,), ((inputs, expected),) = case.model.graph.node, case.data_sets
    given = iter(inputs)
    outputs = attention_node(
        vulkan,
        *[next(given) if label else None for label in node.input],
        **{each.name: onnx.helper.get_attribute_value(each) for each in node.attribute},
    )
    assert omniattn.last_call().device == "vulkan:0"
    outputs = [output for output, label in zip(outputs, node.output, strict=False) if label]
    Runner.assert_similar_outputs(expected, outputs, case.rtol, case.atol)
