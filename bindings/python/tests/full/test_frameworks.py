"""Other frameworks' arrays, through DLPack. Those that are not installed are skipped."""

import contextlib
import os

import ml_dtypes
import numpy as np
import pytest
import torch
from oracle import CASES, EVERYTHING, KEYS, SPARSE, assert_close, attend, inputs, normal

import omniattn

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU


def need_cuda():
    if not torch.cuda.is_available():
        assert "cuda" not in os.environ.get("OMNIATTN_REQUIRE", "").split(",")
        pytest.skip("no CUDA device")


class Torch:
    def __init__(self, place):
        self.place, self.on_cuda = place, place == "cuda"

    def give(self, array):
        if array.dtype == ml_dtypes.bfloat16:
            return torch.tensor(array.astype(np.float32), device=self.place).bfloat16()
        return torch.tensor(array, device=self.place)

    def take(self, array):
        assert array.device.type == self.place
        return array.double().cpu().numpy()

    def side_stream(self):
        return torch.cuda.stream(torch.cuda.Stream()) if self.on_cuda else contextlib.nullcontext()


class CuPy:
    on_cuda = True

    def __init__(self):
        self.cupy = pytest.importorskip("cupy")
        self.give = self.cupy.asarray

    def take(self, array):
        return array.get().astype(np.float64)

    def side_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)


class Jax:
    side_stream = contextlib.nullcontext

    def __init__(self, platform):
        self.jax, self.on_cuda = pytest.importorskip("jax"), platform == "gpu"
        self.place = self.jax.devices(platform)[0]

    def give(self, array):
        return self.jax.device_put(array, self.place)

    def take(self, array):
        assert array.device == self.place
        return np.asarray(array).astype(np.float64)


KINDS = {
    "torch": lambda: Torch("cpu"),
    "torch_cuda": lambda: Torch("cuda"),
    "cupy_cuda": CuPy,
    "jax": lambda: Jax("cpu"),
    "jax_cuda": lambda: Jax("gpu"),
}


@pytest.fixture(params=KINDS)
def kind(request):
    if request.param.endswith("cuda"):
        need_cuda()
    made = KINDS[request.param]()
    made.device = None if made.on_cuda else "reference"
    with made.side_stream():
        yield made


def moved(kind, value):
    if isinstance(value, dict):
        return {name: moved(kind, each) for name, each in value.items()}
    return kind.give(value) if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("name", CASES)
def test_keyword(kind, name):
    options, meaning = CASES[name]
    arrays = [kind.give(each) for each in inputs()]
    for given in (options, moved(kind, options)):
        results = omniattn.attention(*arrays, lse=True, row_max=True, device=kind.device, **given)
        for actual, expected in zip(results, attend(*inputs(), **meaning), strict=True):
            assert type(actual) is type(arrays[0])
            assert_close(kind.take(actual), expected)
    assert omniattn.last_call().device == (kind.device or "cuda:0")


def test_bf16(kind, gpu):
    rounded = [each.astype(ml_dtypes.bfloat16) for each in inputs()]
    arrays = [kind.give(each) for each in rounded]
    out = omniattn.attention(*arrays, device=gpu)
    assert out.dtype == arrays[0].dtype
    assert omniattn.last_call().device == f"{gpu}:0"
    assert_close(kind.take(out), attend(*rounded)[0], 5e-3)


def test_backward_and_merge(kind):
    dout, named = normal(2, 4, 19, 32, seed=3), ("bias", "sinks", "table")
    options = EVERYTHING[0] | {"sinks": np.ones(1, np.float32)}

    def gradients(arrays, dout, **options):
        results = omniattn.attention(*arrays, lse=True, **options)
        out, lse = omniattn.merge([results], device=options["device"])
        found = omniattn.backward(*arrays, out, lse, dout, grad=named, **options)
        return (*found[:3], *found.grad.values())

    expected = gradients(inputs(), dout, device="reference", **options)
    arrays = [kind.give(each) for each in inputs()]
    actual = gradients(arrays, kind.give(dout), device=kind.device, **moved(kind, options))
    for own, wanted in zip(actual, expected, strict=True):
        assert_close(kind.take(own), wanted, 1e-4)


def test_appending(kind):
    q, k, v = (kind.give(each) for each in inputs())
    caches = [kind.give(np.zeros((2, 2, 40, 34), np.uint8)) for _ in "kv"]
    options = {"kv_dtype": "q8_0", "kv_lens": KEYS, "device": kind.device}
    if isinstance(kind, Jax):
        with pytest.raises(omniattn.InvalidArgumentError, match="read-only"):
            omniattn.kv_append(k, v, *caches, **options)
        return
    omniattn.kv_append(k, v, *caches, **options)
    expected = omniattn.attention(*inputs(), kv_dtype="q8_0", device="reference")
    assert_close(kind.take(omniattn.attention(q, *caches, **options)), expected)


def test_numpy_with_ml_dtypes():
    q, k, v = inputs()
    rounded = q.astype(ml_dtypes.bfloat16), *(a.astype(ml_dtypes.float8_e4m3fn) for a in (k, v))
    out = omniattn.attention(*rounded, device="reference")
    assert out.dtype == ml_dtypes.bfloat16
    assert_close(out, attend(*rounded)[0], 5e-3)


def test_torch_views_and_e4m3():
    q, k, v = map(torch.tensor, inputs())
    negated = torch.complex(q, -q).conj().imag  # has -q's bits, and a flag that DLPack drops
    k, v = k.to(torch.float8_e4m3fn), v.mT.contiguous().mT
    out = omniattn.attention(negated, k, v, device="reference")
    assert_close(out.numpy(), attend(q.numpy(), k.float().numpy(), v.numpy())[0])


def test_a_gradient_is_never_dropped_silently():
    q, k, v = map(torch.tensor, inputs())
    k.requires_grad_()
    with pytest.raises(omniattn.InvalidArgumentError, match="k requires grad"):
        omniattn.attention(q, k, v, device="reference")
    with torch.no_grad():
        assert_close(omniattn.attention(q, k, v, device="reference").numpy(), attend(*inputs())[0])


@pytest.fixture
def on_cuda():
    need_cuda()
    return [torch.tensor(each, device="cuda") for each in inputs()]


def test_cuda_work_waits_its_turn_on_the_current_stream(on_cuda):
    q, k, v = on_cuda
    late, stream = torch.zeros_like(v), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        omniattn.attention(q, k, late)  # compiles
        torch.cuda._sleep(1 << 30)
        late.copy_(v)
        out = omniattn.attention(q, k, late)
        assert not stream.query()
        assert_close(out.cpu().numpy(), attend(*inputs())[0])


@pytest.mark.parametrize("is_dense", [False, True])
def test_a_cuda_graph_reads_the_tensors_in_place(on_cuda, is_dense):
    q, k, v = on_cuda
    mask = torch.tensor(SPARSE, device="cuda") if is_dense else omniattn.Mask.from_dense(SPARSE)
    lengths = torch.full((2,), KEYS, device="cuda")
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        omniattn.attention(q, k, v, mask=mask, kv_lens=lengths)
    with torch.cuda.graph(graph, stream=stream):
        out = omniattn.attention(q, k, v, mask=mask, kv_lens=lengths)
    v *= 2
    lengths -= 9
    graph.replay()
    expected = attend(*inputs(), SPARSE & (np.arange(KEYS) < KEYS - 9))[0]
    assert_close(out.cpu().numpy(), 2 * expected)


def test_what_cannot_be_used_in_place_is_refused(on_cuda):
    q, k, v = on_cuda
    with pytest.raises(omniattn.InvalidArgumentError, match="k is on the host"):
        omniattn.attention(q, k.cpu(), v)
    with pytest.raises(omniattn.UnsupportedError, match="convert it to q8_0"):
        omniattn.attention(q, k, v, kv_dtype="q8_0")
    with pytest.raises(omniattn.InvalidArgumentError, match=r"v.strides\[3\]"):
        omniattn.attention(q, k, v.mT.contiguous().mT)
