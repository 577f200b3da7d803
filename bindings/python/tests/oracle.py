"""Attention in NumPy's f64, and cases that give each keyword's meaning in its terms."""

import numpy as np

import omniattn

BATCH, HEADS, KV_HEADS, ROWS, KEYS, DIM = 2, 4, 2, 19, 37, 32
B, H, Q, KV = np.ogrid[:BATCH, :HEADS, :ROWS, :KEYS]
Q_POS = Q + KEYS - ROWS


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)


def inputs():
    cache = (BATCH, KV_HEADS, KEYS, DIM)
    return normal(BATCH, HEADS, ROWS, DIM), normal(*cache, seed=1), normal(*cache, seed=2)


def attend(q, k, v, visible=True, modify=None, scale=None, sinks=None):
    """The output, and the LSE and the row maximum in base 2."""
    q, k, v = (np.asarray(each, np.float64) for each in (q, k, v))
    k, v = (np.repeat(each, q.shape[1] // each.shape[1], axis=1) for each in (k, v))
    scores = q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    scores = np.where(visible, modify(scores) if modify else scores, -np.inf)
    weights = np.exp(scores)
    sums = weights.sum(-1) + (0 if sinks is None else np.exp(np.reshape(sinks, (-1, 1))))
    with np.errstate(divide="ignore"):
        lse = np.log2(sums)
    return weights @ v / np.where(sums, sums, 1)[..., None], lse, scores.max(-1) / np.log(2)


def assert_close(actual, expected, bound=1e-5):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    error = np.linalg.norm(actual[finite] - expected[finite])
    assert error <= bound * np.linalg.norm(expected[finite])


def each_sequence(values):
    return np.reshape(values, (-1, 1, 1, 1))


LENGTHS = np.array([30, 11])
SLOPES = np.array([0.5, 0.25, 0.1, 0.0], np.float32)
BIAS = normal(HEADS, 1, KEYS)
TABLE = normal(HEADS, 8)
DOCUMENTS = np.arange(KEYS) // 10
SPARSE = normal(BATCH, 1, ROWS, KEYS) > 0
BY_POSITION = normal(64, 64) > 0

# The keywords of omniattn.attention, and those of `attend` that mean the same.
CASES = {
    "plain": ({}, {}),
    "scale": ({"scale": -0.1}, {"scale": -0.1}),
    "causal": ({"causal": True}, {"visible": Q_POS >= KV}),
    "top_left": ({"causal": True, "q_offset": 0}, {"visible": Q >= KV}),
    "offsets": (
        {"causal": True, "q_offset": np.array([3, 9]), "kv_offset": 5},
        {"visible": Q + each_sequence([3, 9]) >= KV + 5},
    ),
    "window": ({"window": (4, 0)}, {"visible": (Q_POS - 4 <= KV) & (Q_POS >= KV)}),
    "open_window": ({"window": (-1, 2)}, {"visible": Q_POS + 2 >= KV}),
    "one_length": ({"kv_lens": 20}, {"visible": KV < 20}),
    "one_length_array": ({"kv_lens": np.array([20])}, {"visible": KV < 20}),
    "lengths": (
        {"kv_lens": LENGTHS, "causal": True},
        {"visible": Q + each_sequence(LENGTHS) - ROWS >= KV},
    ),
    "softcap": ({"softcap": 0.7}, {"modify": lambda s: 0.7 * np.tanh(s / 0.7)}),
    "alibi": (
        {"alibi": SLOPES.reshape(-1, 1, 1)},
        {"modify": lambda s: s - SLOPES[H] * abs(Q_POS - KV)},
    ),
    "one_slope": ({"alibi": 0.25}, {"modify": lambda s: s - 0.25 * abs(Q_POS - KV)}),
    "bias": ({"bias": BIAS}, {"modify": lambda s: s + BIAS}),
    "f64_bias": ({"bias": BIAS.astype(np.float64)}, {"modify": lambda s: s + BIAS}),
    "sinks": ({"sinks": [1, 2, 3, -np.inf]}, {"sinks": [1, 2, 3, -np.inf]}),
    "score": (
        {
            "score": "on ? gain * score + table[h, kv % period] : 0",
            "tensors": {"table": TABLE, "unused": np.zeros(0)},
            "scalars": {"gain": np.float32(0.5), "period": np.int64(8), "on": True},
        },
        {"modify": lambda s: 0.5 * s + TABLE[H, KV % 8]},
    ),
    "mask_expression": (
        {"mask": "doc[q_pos] == doc[kv] || kv < h + b", "tensors": {"doc": DOCUMENTS}},
        {"visible": (DOCUMENTS[Q_POS] == DOCUMENTS[KV]) | (KV < H + B)},
    ),
    "mask_follows_lengths": (
        {"mask": "q_pos >= kv_pos", "kv_lens": LENGTHS, "kv_offset": 7},
        {"visible": Q + each_sequence(LENGTHS) - ROWS >= KV},
    ),
    "mask_follows_offset": ({"mask": "q_pos >= kv_pos", "q_offset": 2}, {"visible": Q + 2 >= KV}),
    "mask_array": ({"mask": SPARSE}, {"visible": SPARSE}),
    "mask_of_integers": ({"mask": SPARSE.astype(np.int64)}, {"visible": SPARSE}),
    "mask_of_keys": ({"mask": SPARSE[0, 0, 0]}, {"visible": SPARSE[0, 0, 0]}),
    "mask_blocks": ({"mask": SPARSE, "block": (16, 32)}, {"visible": SPARSE}),
    "mask_object": ({"mask": omniattn.Mask.from_dense(SPARSE, block=5)}, {"visible": SPARSE}),
    "mask_by_position": (
        {"mask": BY_POSITION, "mask_by_position": True},
        {"visible": BY_POSITION[Q_POS, KV]},
    ),
    "splits": ({"pass_": "decode", "kv_splits": 1, "batch_invariant": False}, {}),
}

# Most of the above in one plan, since compiling is what takes a GPU's time.
EVERYTHING = (
    {
        "causal": True,
        "kv_lens": LENGTHS,
        "bias": BIAS,
        "sinks": SLOPES,
        "mask": SPARSE,
        "score": "score + table[h, kv % 8]",
        "tensors": {"table": TABLE},
    },
    {
        "visible": SPARSE & (Q + each_sequence(LENGTHS) - ROWS >= KV),
        "modify": lambda s: s + BIAS + TABLE[H, KV % 8],
        "sinks": SLOPES,
    },
)
