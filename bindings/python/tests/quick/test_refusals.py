import numpy as np
import pytest
from oracle import inputs

import omniattn

Q, K, V = inputs()
INVALID = omniattn.InvalidArgumentError


class OnAnotherDevice:
    __dlpack__ = None

    def __dlpack_device__(self):
        return 10, 0


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"is_causal": True}, TypeError, "is_causal"),
        ({"causal": "no"}, TypeError, "causal"),
        ({"causal": np.ones(3)}, TypeError, "causal"),
        ({"scale": "1"}, TypeError, "scale"),
        ({"window": 4}, TypeError, "window"),
        ({"q_offset": 0.5}, TypeError, "q_offset"),
        ({"dropout": 0.1, "seed": 0.5}, TypeError, "seed"),
        ({"q": Q.astype(complex)}, TypeError, "q must be an array of real numbers"),
        ({"k": None}, TypeError, "k must be an array"),
        ({"score": "x", "scalars": {"x": "1"}}, TypeError, "x"),
        ({"q": OnAnotherDevice()}, omniattn.UnsupportedError, "q is on"),
        ({"device": "gpu"}, INVALID, "device is 'gpu'"),
        ({"device": "vulkan:63"}, omniattn.NoDeviceError, "(?i)vulkan"),
        ({"kernel": "fastest"}, omniattn.Error, "fastest"),
        ({"dtype": "float16"}, INVALID, "dtype is 'float16'"),
        ({"kv_dtype": "i8"}, INVALID, "kv_dtype is 'i8'"),
        ({"pass_": "both"}, INVALID, "pass_"),
        ({"q": Q[0, 0, 0]}, INVALID, r"q has the shape \(32,\)"),
        ({"q": Q[None]}, INVALID, "q has the shape"),
        ({"k": K[:, :0]}, INVALID, "k has the shape"),
        ({"k": K[..., :16]}, INVALID, r"k.shape\[3\] is 16"),
        ({"v": V[:, :, :5]}, INVALID, r"v.shape\[2\] is 5"),
        ({"k": K.astype(np.uint8)}, INVALID, "kv_dtype must name"),
        ({"k": K.astype(np.uint8), "kv_dtype": "q8_0"}, INVALID, "k has rows of 32 bytes"),
        ({"v": V[..., :8], "kv_dtype": "q4_0"}, INVALID, "v has a head size of 8"),
        ({"kv_dtype": "f8_e4m3", "k_scale": 0}, INVALID, "k_scale must be positive"),
        ({"k_scale": 2}, INVALID, "k_scale"),
        ({"scale": np.inf}, INVALID, "scale"),
        ({"window": (-2, 0)}, INVALID, "window_left"),
        ({"window": (2**32, 0)}, INVALID, "window_left is 4294967296"),
        ({"q_offset": 2**32}, INVALID, "q_offset holds 4294967296"),
        ({"dropout": 0.1, "seed": -1}, INVALID, "seed is -1"),
        ({"dropout": 1}, INVALID, "dropout"),
        ({"kv_lens": [5, 38]}, INVALID, "kv_lens holds 38"),
        ({"kv_lens": [5, 5, 5]}, INVALID, "kv_lens has 3 values"),
        ({"q_starts": [0, 9, 4]}, INVALID, "q_starts must ascend"),
        ({"q_starts": []}, INVALID, "q_starts is empty"),
        ({"kv_starts": [0, 4, 9]}, INVALID, "kv_starts"),
        ({"page_size": 3}, INVALID, "page_size is 3"),
        ({"page_table": [[0], [1]], "page_size": 16}, INVALID, "page_size is 16"),
        ({"ring": True}, INVALID, "kv_len"),
        ({"alibi": [1, 2]}, INVALID, "alibi has the shape"),
        ({"sinks": np.ones((2, 2))}, INVALID, "sinks has the shape"),
        ({"bias": np.ones(37, bool)}, INVALID, "give booleans as the mask"),
        ({"bias": np.ones(36)}, INVALID, "bias"),
        ({"mask": np.zeros((19, 37))}, INVALID, "mask holds floats"),
        ({"mask": np.ones((37, 37), bool)}, INVALID, "mask_by_position"),
        ({"mask": np.ones((3, 1, 1), bool)}, INVALID, "heads"),
        ({"mask": "true", "mask_by_position": True}, INVALID, "mask_by_position"),
        ({"mask": "q > kv", "max_mask_bytes": 8}, omniattn.OverBudgetError, "budget"),
        ({"block": 16}, INVALID, "block is given"),
        ({"score": "score\0 + 1"}, INVALID, "NUL"),
        ({"score": "score + x"}, INVALID, "column 9"),
        ({"score": "x", "scalars": {"x": 2**31}}, INVALID, "x is 2147483648"),
        ({"score": "x", "scalars": {"x": 1}, "tensors": {"x": 1}}, INVALID, "in both"),
        ({"score": "x", "tensors": {"x": np.ones([1] * 5)}}, INVALID, "x has 5 axes"),
    ],
)
def test_attention(options, error, message):
    with pytest.raises(error, match=message):
        omniattn.attention(**{"q": Q, "k": K, "v": V, "device": "reference"} | options)


def test_merge():
    with pytest.raises(INVALID, match="parts is empty"):
        omniattn.merge([])
    with pytest.raises(INVALID, match=r"parts\[1\]"):
        omniattn.merge([(Q, Q[..., 0]), (Q[:1], Q[:1, ..., 0])], device="reference")


def test_a_cache_that_cannot_be_written():
    for cache, error in (
        (np.broadcast_to(K, K.shape), INVALID),
        (K.astype(">f4"), INVALID),
        (K.tolist(), TypeError),
    ):
        with pytest.raises(error, match="k is written"):
            omniattn.kv_append(K, None, cache, None, kv_lens=37, device="reference")
