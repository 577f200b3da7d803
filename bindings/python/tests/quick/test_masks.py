import pickle

import numpy as np
import pytest
from oracle import normal

import omniattn
from omniattn import Mask

B, H, Q, KV = np.ogrid[:2, :3, :40, :40]
RANDOM = normal(2, 3, 40, 40) > 0
IDS = np.repeat([0, 1, 2], [7, 20, 13])
CENTRE = np.clip(np.arange(40), 2, 37)

BUILDERS = {
    "expr": (
        lambda: Mask.from_expr(
            "ids[q] == ids[kv] && q - kv < w + b + h",
            40,
            40,
            batch=2,
            heads=3,
            tensors={"ids": IDS},
            scalars={"w": 3},
            block=7,
        ),
        (IDS[Q] == IDS[KV]) & (Q - KV < 3 + B + H),
    ),
    "offsets": (
        lambda: Mask.from_expr("q_pos >= kv_pos", 40, 40, q_offset=[0, 5], kv_offset=2),
        Q + 5 * B >= KV + 2,
    ),
    "dense": (lambda: Mask.from_dense(RANDOM, block=(3, 33)), RANDOM),
    "callback": (
        lambda: Mask.from_callback(lambda *at: RANDOM[at], 40, 40, batch=2, heads=3),
        RANDOM,
    ),
    "ranges": (
        lambda: Mask.from_ranges([[0, 2, q, q + 9] for q in range(40)], 40, block=4),
        (KV < 2) | ((Q <= KV) & (KV < Q + 9)),
    ),
    "documents": (
        lambda: Mask.from_documents([7, 20, 13], 40, 40, causal=True, block=4),
        (IDS[Q] == IDS[KV]) & (Q >= KV),
    ),
    "prefix_lm": (lambda: Mask.from_prefix_lm([4, 9], 40, 40), (KV < 4 + 5 * B) | (Q >= KV)),
    "neighborhood": (lambda: Mask.from_neighborhood([40], 5), abs(CENTRE[Q] - KV) <= 2),
    "block_lists": (
        lambda: Mask.from_block_lists(
            [1, 1],
            [[0], [1]],
            [0, 1],
            [[0], [0]],
            q_len=40,
            kv_len=40,
            block=20,
            visible=lambda b, h, q, kv: q >= kv,
        ),
        Q >= KV,
    ),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_builder(name):
    build, expected = BUILDERS[name]
    mask = build()
    np.testing.assert_array_equal(mask.to_dense(), expected, strict=True)
    assert (mask.shape, mask.visible) == (expected.shape, expected.sum())
    assert [mask.is_visible(0, 0, 21, kv) for kv in range(41)] == [*expected[0, 0, 21], False]


def test_operations():
    random, causal = Mask.from_dense(RANDOM, block=8), Mask.from_expr("q >= kv", 40, 40)
    np.testing.assert_array_equal((random & ~causal).to_dense(), RANDOM & (Q < KV))
    np.testing.assert_array_equal((random | causal).to_dense(), RANDOM | (Q >= KV))
    np.testing.assert_array_equal(random.crop(3, 10, 5, 30).to_dense(), RANDOM[..., 3:13, 5:35])
    coarse = causal.reblock(20)
    assert (coarse.block, coarse.full_blocks, coarse.partial_blocks, coarse.tiles) == (
        (20, 20),
        1,
        2,
        1,
    )
    assert causal.crop(0, 0, 0, 5).to_dense().shape == (1, 1, 0, 5)


def test_saving_and_pickling(tmp_path):
    mask = Mask.from_dense(RANDOM, block=8)
    mask.save(tmp_path / "saved")
    assert Mask.load(tmp_path / "saved", block=16).block == (16, 16)
    for copy in (Mask.load(tmp_path / "saved"), pickle.loads(pickle.dumps(mask))):
        assert copy.block == (8, 8)
        np.testing.assert_array_equal(copy.to_dense(), RANDOM)
    with pytest.raises(omniattn.DamagedDataError):
        Mask.from_bytes(mask.to_bytes()[:-1])


def test_a_callbacks_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        Mask.from_callback(lambda b, h, q, kv: 1 / (q - 3), 8, 8)


def test_the_budget():
    with pytest.raises(omniattn.OverBudgetError, match="max_bytes"):
        Mask.from_dense(RANDOM, max_bytes=100)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Mask.from_dense(np.zeros((4, 4))), "holds floats"),
        (lambda: Mask.from_dense([[0, 2]]), "other than 0 and 1"),
        (lambda: Mask.from_expr("q and kv", 4, 4), "column 3"),
        (lambda: Mask.from_expr("true", 4, 4, heads=0), "heads"),
        (lambda: Mask.from_expr("true", 4, 4, block=0), "block is 0"),
        (lambda: Mask.from_expr("true", 2**64 + 4, 4), "q_len"),
        (lambda: Mask.from_documents([2**32 + 1], 4, 4), "lengths holds 4294967297"),
        (lambda: Mask.from_neighborhood((4, 4), (3, 3, 3)), "window has 3 entries"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(omniattn.InvalidArgumentError, match=message):
        build()
