import numpy as np
import pytest
from oracle import CASES, EVERYTHING, KV, Q_POS, assert_close, attend, inputs, normal

import omniattn


def reference(*arrays, **options):
    return omniattn.attention(*arrays, device="reference", **options)


def assert_means(device, options, meaning):
    results = omniattn.attention(*inputs(), device=device, lse=True, row_max=True, **options)
    for actual, expected in zip(results, attend(*inputs(), **meaning), strict=True):
        assert type(actual) is np.ndarray
        assert actual.dtype == np.float32
        assert_close(actual, expected)


@pytest.mark.parametrize("name", CASES)
def test_keyword(name):
    assert_means("reference", *CASES[name])


def test_everything_at_once(gpu):
    assert_means(gpu, *EVERYTHING)
    assert omniattn.last_call().device == f"{gpu}:0"


def test_the_default_device_is_a_gpu(gpu):
    assert_means(None, {}, {})
    assert omniattn.last_call().device == omniattn.devices()[0].id != "reference"


def test_results_come_as_asked():
    out, lse, row_max = reference(*inputs(), lse=True, row_max=True)
    np.testing.assert_array_equal(reference(*inputs(), scale=None, mask=None), out)
    np.testing.assert_array_equal(reference(*inputs(), lse=True)[1], lse)
    np.testing.assert_array_equal(reference(*inputs(), row_max=True)[1], row_max)


def test_missing_leading_axes_count_as_one():
    q, k, v = inputs()
    out, lse, _ = attend(q, k, v)
    for index in ((0,), (0, 0)):
        results = reference(q[index], k[index], v[index], lse=True)
        assert_close(results[0], out[index])
        assert_close(results[1], lse[index])


def unaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDlpack(OnlyDlpack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream: array.__dlpack__()


LAYOUTS = {
    "tokens_first": lambda a: np.ascontiguousarray(a.swapaxes(1, 2)).swapaxes(1, 2),
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[:, :, ::-1].copy()[:, :, ::-1],
    "odd_rows": lambda a: np.pad(a, [(0, 0)] * 3 + [(1, 2)], constant_values=np.nan)[..., 1:-2],
    "long_cache": lambda a: np.pad(a, [(0, 0), (0, 0), (0, 999), (0, 0)])[:, :, : a.shape[2]],
    "unaligned": unaligned,
    "big_endian": lambda a: a.astype(">f4"),
    "read_only": read_only,
    "f64": lambda a: a.astype(np.float64),
    "lists": np.ndarray.tolist,
    "dlpack": lambda a: OnlyDlpack(LAYOUTS["odd_rows"](a)),
    "old_dlpack": OldDlpack,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(device, layout):
    out = omniattn.attention(*map(LAYOUTS[layout], inputs()), device=device)
    assert out.dtype == np.float32
    assert_close(out, attend(*inputs())[0])


def test_views_of_one_array_and_a_repeated_batch(device):
    fused = normal(1, 19, 3, 4, 32)
    q, k, v = (fused[:, :, index].swapaxes(1, 2) for index in range(3))
    q, k, v = (np.broadcast_to(each, (2, 4, 19, 32)) for each in (q, k, v))
    assert_close(omniattn.attention(q, k, v, device=device), attend(q, k, v)[0])


def test_rows_of_five_halves(device):
    q, k, v = (each[..., :5].astype(np.float16) for each in inputs())
    out = omniattn.attention(q, k, v, device=device)
    assert out.dtype == np.float16
    assert_close(out, attend(q, k, v)[0], 1e-3)


def test_dtype_rounds_the_inputs_and_keeps_the_results_type():
    halves = [each.astype(np.float16) for each in inputs()]
    out = reference(*inputs(), dtype="f16")
    assert out.dtype == np.float32
    assert_close(out, attend(*halves)[0], 1e-6)
    assert_close(reference(*halves, dtype="f32", out_dtype="f32"), out, 1e-6)


@pytest.mark.parametrize("axis", [(0, 0), (2, None), (None, 2)])
def test_empty(device, axis):
    q, k, v = inputs()
    q = q if axis[0] is None else q.take([], axis[0])
    k, v = (each if axis[1] is None else each.take([], axis[1]) for each in (k, v))
    out, lse = omniattn.attention(q, k, v, device=device, lse=True)
    np.testing.assert_array_equal(out, np.zeros_like(q))
    np.testing.assert_array_equal(lse, np.full(q.shape[:3], -np.inf))
    for mask in ("q_pos >= kv_pos && b >= 0", np.ones((len(q), 1, 1, 1), bool)):
        np.testing.assert_array_equal(reference(q, k, v, mask=mask), out)


def test_dropout_follows_the_seed_and_the_bases():
    q, k, _ = inputs()
    identity = np.broadcast_to(np.eye(37, dtype=np.float32), (2, 2, 37, 37))
    options = {"dropout": 0.25, "seed": 2**64 - 1}
    dropped = reference(q, k, identity, **options)
    assert 0.2 < (dropped == 0).mean() < 0.3
    assert_close(dropped, np.where(dropped, attend(q, k, identity)[0] / 0.75, 0))
    assert (reference(q, k, identity, dropout=0.25, seed=np.uint64(2**64 - 1)) == dropped).all()
    assert (reference(q, k, identity, dropout=0.25) != dropped).any()
    part = reference(q[1:, 2:], k[1:, 1:], identity[1:, 1:], batch_base=1, head_base=2, **options)
    np.testing.assert_array_equal(part, dropped[1:, 2:])


def test_last_call_tells_the_kernel_and_why(gpu):
    q, k, v = inputs()
    omniattn.attention(q, k, v, device=gpu)
    info, kernels = omniattn.last_call(), omniattn.get_device(gpu).kernels
    faster = kernels[: kernels.index(info.kernel)]
    assert {line.partition(": ")[0] for line in info.passed_over} <= set(faster)
    assert bool(info.passed_over) == bool(faster)
    assert "tile_kv=" in info.settings

    out = omniattn.attention(q[:, :, :1], k, v, device=gpu, kv_splits=2)
    assert_close(out, attend(q, k, v)[0][:, :, :1])
    info = omniattn.last_call()
    assert (info.kernel, info.kv_splits) == ("decode", 2)
    assert info.decode_base in kernels


@pytest.mark.parametrize("count", [1, 3, 19])
def test_merge(device, count):
    q, k, v = inputs()
    parts = [
        reference(
            q, k[:, :, keys], v[:, :, keys], causal=True, q_offset=18, kv_offset=keys[0], lse=True
        )
        for keys in np.array_split(np.arange(37), count)
    ]
    expected = attend(q, k, v, Q_POS >= KV)
    for actual, whole in zip(omniattn.merge(parts, device=device), expected[:2], strict=True):
        assert_close(actual, whole)
