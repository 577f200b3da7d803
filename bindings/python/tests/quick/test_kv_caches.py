import numpy as np
import pytest
from oracle import KEYS, KV, LENGTHS, assert_close, attend, each_sequence, inputs, normal

import omniattn


def reference(*arrays, **options):
    return omniattn.attention(*arrays, device="reference", **options)


@pytest.mark.parametrize(
    ("kv_dtype", "bound"),
    [("f16", 1e-3), ("bf16", 1e-2), ("q8_0", 2e-2), ("f8_e4m3", 0.1), (("q8_0", "q4_0"), 0.2)],
)
def test_kv_dtype_costs_about_its_precision(kv_dtype, bound):
    out, exact = reference(*inputs(), kv_dtype=kv_dtype), attend(*inputs())[0]
    assert_close(out, exact, bound)
    assert np.linalg.norm(out - exact) > bound / 10 * np.linalg.norm(exact)


def test_scales_bring_rows_within_e4m3s_range():
    q, k, v = inputs()
    scales = np.full((2, 2, KEYS), 1024.0)
    out = reference(
        q,
        k / 256,
        v * 1024,
        scale=256 * 32**-0.5,
        kv_dtype="f8_e4m3",
        k_scale=1 / 256,
        v_scale=scales,
        page_size=8,
    )
    assert_close(out / 1024, reference(q, k, v, kv_dtype="f8_e4m3"))


@pytest.mark.parametrize("kv_dtype", [None, "q4_0"])
def test_page_size_changes_no_result(kv_dtype):
    options = {"causal": True, "kv_dtype": kv_dtype, "mask": "(q + kv) % 3 != 0"}
    assert_close(reference(*inputs(), page_size=16, **options), reference(*inputs(), **options))


@pytest.mark.parametrize(("kv_dtype", "row_bytes"), [("q8_0", 34), ("f8_e4m3", 32)])
def test_appending_to_pages_and_reading_them(device, kv_dtype, row_bytes):
    q, k, v = inputs()
    pools = np.zeros((2, 12, 2, 8, row_bytes), np.uint8)
    cache = {
        "kv_dtype": kv_dtype,
        "page_table": np.random.default_rng(0).permutation(12).reshape(2, 6),
    }
    for first, end in ((0, 30), (30, KEYS)):
        new = k[:, :, first:end], v[:, :, first:end]
        omniattn.kv_append(*new, *pools, kv_lens=end, device=device, **cache)
    out = reference(q, *pools, kv_lens=LENGTHS, **cache)
    assert_close(out, reference(q, k, v, kv_lens=LENGTHS, kv_dtype=kv_dtype))


def test_appending_writes_scales_and_nothing_else():
    _, k, _ = inputs()
    cache, scales = np.full((2, 2, 40, 32), 7, np.uint8), np.zeros((2, 2, 40), np.float32)
    options = {"kv_dtype": "f8_e4m3", "k_scale": scales, "write_scales": True}
    omniattn.kv_append(k, None, cache, None, kv_lens=KEYS, device="reference", **options)
    assert_close(scales[:, :, :KEYS], abs(k).max(-1) / 448)
    assert (cache[:, :, KEYS:] == 7).all()


def test_ring():
    q, k, v = inputs()
    rings = np.zeros((2, 2, 2, 24, 32), np.float32)
    for first, end in ((0, 20), (20, KEYS)):
        new = k[:, :, first:end], v[:, :, first:end]
        omniattn.kv_append(*new, *rings, kv_lens=end, ring=True, device="reference")
    expected = attend(q, k, v, (KV >= KEYS - 24) & (KV % 2 == 0))[0]
    for page_size in (None, 8):
        out = reference(q, *rings, ring=True, kv_lens=KEYS, mask="kv % 2 == 0", page_size=page_size)
        assert_close(out, expected)


def test_packed_batch(device):
    q_starts, kv_starts = [0, 17, 17, 20], [0, 25, 29, 36]
    q, k, v = normal(1, 4, 22, 32), normal(1, 2, 36, 32), normal(1, 2, 36, 32, seed=1)
    out = omniattn.attention(
        q, k, v, q_starts=q_starts, kv_starts=kv_starts, mask="q_pos >= kv_pos", device=device
    )
    for index in (0, 2):
        rows, keys = slice(*q_starts[index : index + 2]), slice(*kv_starts[index : index + 2])
        own = q[:, :, rows], k[:, :, keys], v[:, :, keys]
        visible = np.tri(own[0].shape[2], own[1].shape[2], keys.stop - keys.start - own[0].shape[2])
        assert_close(out[:, :, rows], attend(*own, visible)[0])
    assert not out[:, :, 20:].any()


def test_packed_rows_over_a_batched_cache():
    q, k, v = inputs()
    rows = np.concatenate([q[0], q[1, :, :2]], axis=1)
    out = reference(rows, k, v, q_starts=[0, 19, 21], kv_lens=LENGTHS)
    expected = attend(q, k, v, each_sequence(LENGTHS) > KV)[0]
    assert_close(out, np.concatenate([expected[0], expected[1, :, :2]], axis=1))
