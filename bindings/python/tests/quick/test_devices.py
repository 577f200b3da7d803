"""Devices, the cache blob, threads and lifetimes."""

import gc
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import EVERYTHING, KV, SPARSE, assert_close, attend, inputs, normal

import omniattn
from omniattn import _device, _library, _prepare
from omniattn._tensor import Tensor


def test_listing(gpu):
    listed = omniattn.devices()
    device = omniattn.get_device(gpu)
    assert listed[-1].id == "reference"
    assert device in listed
    assert device is omniattn.get_device(f"{gpu}:0")
    assert (device.backend, device.index, device.kernels[-1]) == (gpu, 0, "decode")
    assert device.name in repr(device)


def test_a_build_without_vulkan_says_so(tmp_path, monkeypatch):
    (tmp_path / "notice").write_text("It needs glslang.")
    monkeypatch.setattr(_device, "_NO_VULKAN", tmp_path / "notice")
    with pytest.raises(omniattn.NoDeviceError, match="It needs glslang"):
        omniattn.Device("vulkan:63")


def test_the_cache_blob_replaces_the_compiler(gpu):
    expected = omniattn.attention(*inputs(), device=gpu, **EVERYTHING[0])
    blob = omniattn.get_device(gpu).export_cache()
    fresh = omniattn.Device(gpu, cached_only=True)
    with pytest.raises(omniattn.NotCachedError):
        omniattn.attention(*inputs(), device=fresh, **EVERYTHING[0])
    with pytest.raises(omniattn.DamagedDataError):
        fresh.import_cache(blob[:-1])
    assert fresh.import_cache(bytearray(blob)).usable_entries > 0
    out = omniattn.attention(*inputs(), device=fresh, **EVERYTHING[0])
    np.testing.assert_array_equal(out, expected)


def test_values_and_nearby_lengths_share_a_plan():
    device = omniattn.Device("reference")
    q, k, v = inputs()
    for rows in (17, 18, 19):
        options = {"scale": 1 / rows, "score": "score * x", "scalars": {"x": rows / 9}}
        omniattn.attention(q[:, :, :rows], k, v, device=device, q_offset=rows, **options)
    assert device._plan.cache_info().currsize == 1


def test_hints_keep_their_power_of_two_and_half_octave():
    lengths = np.arange(1, 5000)
    hints = np.array([_prepare._hint(length) for length in lengths.tolist()])
    np.testing.assert_array_equal(np.ceil(np.log2(hints)), np.ceil(np.log2(lengths)))
    np.testing.assert_array_equal(np.round(2 * np.log2(hints)), np.round(2 * np.log2(lengths)))
    assert len(set(hints)) <= 3 * 13


def test_threads_share_a_device_and_a_mask(device):
    mask = omniattn.Mask.from_dense(SPARSE)
    q, k, v = inputs()

    def work(index):
        options = EVERYTHING[0] | {"mask": mask, "scale": index / 100}
        out = omniattn.attention(q, k, v, device=device, **options)
        assert_close(out, attend(q, k, v, scale=index / 100, **EVERYTHING[1])[0])

    with ThreadPoolExecutor(4) as pool:
        before = omniattn.last_call()
        list(pool.map(work, range(16)))
    assert omniattn.last_call() is before


def test_threads_share_a_call():
    def tensor(array):
        return Tensor(array.ctypes.data, "f32", array.shape, array.strides)

    q, k, v = inputs()
    outs = np.zeros((16, *q.shape), np.float32)
    fields = {"q": tensor(q), "k": tensor(k), "v": tensor(v), "out": tensor(outs[0])}
    call = _prepare.forward(omniattn.get_device("reference"), **fields, kv_len=9)

    def work(index):
        values = v * index
        call.run([each.ctypes.data for each in (q, k, values, outs[index])])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(16)))
    assert_close(outs, np.multiply.outer(np.arange(16), attend(q, k, v, KV < 9)[0]))


def test_other_threads_run_during_a_call():
    q = normal(1, 4, 512, 64)
    times, done = [], threading.Event()

    def tick():
        while not done.wait(0.001):
            times.append(time.perf_counter())

    ticker = threading.Thread(target=tick)
    ticker.start()
    start = time.perf_counter()
    omniattn.attention(q, q, q, device="reference")
    third = (time.perf_counter() - start) / 3
    done.set()
    ticker.join()
    assert any(start + third < at < start + 2 * third for at in times)


def test_all_is_destroyed_without_the_collector_and_the_device_last(device, monkeypatch):
    omniattn.attention(
        *inputs(), device="reference", mask=SPARSE
    )  # makes the plan that packs masks
    made, destroyed = [], []
    make, destroy = _library.Handle.__init__, _library._destroy
    monkeypatch.setattr(
        _library.Handle, "__init__", lambda *given: (made.append(given[1]), make(*given))[1]
    )
    monkeypatch.setattr(
        _library, "_destroy", lambda *given: (destroyed.append(given[0]), destroy(*given))
    )
    gc.disable()
    try:
        own, (q, k, v) = omniattn.Device(device), inputs()
        references = sys.getrefcount(q)
        out = weakref.ref(omniattn.attention(q, k, v, device=own, **EVERYTHING[0]))
        with pytest.raises(omniattn.InvalidArgumentError):
            omniattn.attention(q, k, v, device=own, **EVERYTHING[0], scale=np.nan)
        assert (out(), sys.getrefcount(q)) == (None, references)
        del own
    finally:
        gc.enable()
    assert sorted(made) == sorted(destroyed)
    assert {"oa_plan_destroy", "oa_mask_destroy"} <= set(made)
    assert destroyed[-1] == "oa_device_close"
