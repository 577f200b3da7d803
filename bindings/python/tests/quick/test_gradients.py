import numpy as np
import pytest
from oracle import (
    BIAS,
    EVERYTHING,
    KV,
    SLOPES,
    SPARSE,
    TABLE,
    H,
    assert_close,
    attend,
    inputs,
    normal,
)

import omniattn

DOUT, DLSE = normal(2, 4, 19, 32, seed=3), normal(2, 4, 19)


def gradients(arrays, grad=(), dlse=None, **options):
    out, lse = omniattn.attention(*arrays, lse=True, **options)
    dout = DOUT.reshape(-1)[: out.size].reshape(out.shape)
    return omniattn.backward(*arrays, out, lse, dout, grad=grad, dlse=dlse, **options)


def assert_slopes(loss, values, found):
    """Each gradient against a central difference along a random direction."""
    for name, value in values.items():
        step = 1e-5 * normal(*np.shape(value), seed=9).astype(np.float64)
        ahead, behind = (loss(**values | {name: value + sign * step}) for sign in (1, -1))
        assert found[name].shape == np.shape(value)
        size = np.linalg.norm(found[name] * step)
        assert abs((found[name] * step).sum() - (ahead - behind) / 2) < 1e-4 * size, name


def test_every_gradient(device):
    def loss(q, k, v, bias, sinks, table):
        visible = EVERYTHING[1]["visible"]
        out, lse, _ = attend(q, k, v, visible, lambda s: s + bias + table[H, KV % 8], sinks=sinks)
        return (out * DOUT).sum() + (lse * DLSE).sum()

    found = gradients(inputs(), ["bias", "sinks", "table"], DLSE, device=device, **EVERYTHING[0])
    values = dict(zip("qkv", inputs(), strict=True)) | {
        "bias": BIAS,
        "sinks": SLOPES,
        "table": TABLE,
    }
    assert_slopes(loss, values, dict(zip("qkv", found, strict=False)) | found.grad)


@pytest.mark.parametrize("sinks", [0.5, [0.5], SLOPES.reshape(4, 1, 1)])
def test_a_gradient_has_its_inputs_shape(sinks):
    def loss(sinks, gain, bias):
        return (attend(*inputs(), True, lambda s: gain * (s + bias), sinks=sinks)[0] * DOUT).sum()

    values = {"sinks": np.array(sinks), "gain": np.array(0.8), "bias": normal(*SPARSE.shape)}
    options = {"sinks": sinks, "bias": values["bias"], "tensors": {"gain": values["gain"]}}
    found = gradients(inputs(), values, score="gain * score", device="reference", **options)
    assert_slopes(loss, values, found.grad)


def test_gradients_have_their_inputs_types_and_ranks():
    q, k, v = (each[0] for each in inputs())
    exact = gradients((q, k, v), device="reference")
    mixed = gradients((q, k.astype(np.float16), v), device="reference")
    rounded = gradients((q, k, v), device="reference", dtype="bf16")
    assert [each.dtype for each in mixed[:3]] == [np.float32, np.float16, np.float32]
    for index, array in enumerate((q, k, v)):
        assert (rounded[index].shape, rounded[index].dtype) == (array.shape, np.float32)
        assert_close(mixed[index], exact[index], 2e-3)
        assert_close(rounded[index], exact[index], 2e-2)


@pytest.mark.parametrize("name", ["bias", "sinks", "ids", "gain", "unused"])
def test_what_has_no_gradient_is_refused(name):
    options = {"tensors": {"ids": [1], "unused": [1.0]}, "scalars": {"gain": 2.0}}
    with pytest.raises(omniattn.InvalidArgumentError, match=f"grad names '{name}'"):
        gradients(inputs(), [name], score="gain * score + ids[0]", device="reference", **options)


def test_a_quantised_cache_is_refused():
    with pytest.raises(omniattn.Error, match="q8_0"):
        gradients(inputs(), kv_dtype="q8_0", device="reference")
