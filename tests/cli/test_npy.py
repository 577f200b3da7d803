"""The .npy reader. With one key, attention's output is V, which shows what was read."""

import io
from typing import Any

import numpy as np
import pytest
from harness import Array, Folder, normal

TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "g"]
HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': (1, 2), }"


def read_back(folder: Folder, v: Array | bytes, *flags: str) -> Array:
    ones = np.ones((1, 1) if isinstance(v, bytes) else (*v.shape[:-1], 1))
    folder.save(q=ones, k=ones)
    (folder.path / "v.npy").write_bytes(v if isinstance(v, bytes) else saved(v))
    return folder.compute(*flags).out


def saved(array: Array, version: tuple[int, int] | None = None) -> bytes:
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def crafted(header: str, data: bytes = np.array([1, 2], "<f4").tobytes()) -> bytes:
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("byte_order", ["<", ">"])
@pytest.mark.parametrize("code", TYPES)
def test_types_and_orders(folder: Folder, code: str, byte_order: str, order: Any) -> None:
    dtype = np.dtype(byte_order + code)
    values = normal(2, 3, 1, 5) * 20
    if dtype.kind == "b":
        values = values > 0
    v = (abs(values) if dtype.kind == "u" else values).astype(dtype, order=order)
    if dtype.kind in "iu":
        v[0, 0, 0, :2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    np.testing.assert_array_equal(read_back(folder, v), v.astype(np.float32))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_format_versions(folder: Folder, version: tuple[int, int]) -> None:
    np.testing.assert_array_equal(read_back(folder, saved(normal(1, 4), version)), normal(1, 4))


@pytest.mark.parametrize(
    "header",
    [
        '{"shape":(1,2),"fortran_order":True,"descr":"<f4"}',
        "{ 'descr' : '<f4' ,\n'fortran_order' : False , 'shape' : ( 1L , 2L , ) , }  \n",
    ],
)
def test_headers_of_other_writers(folder: Folder, header: str) -> None:
    np.testing.assert_array_equal(read_back(folder, crafted(header)), [[1, 2]])


# Each lies just past a tie, and would fall on the tie if first rounded to a wider type.
@pytest.mark.parametrize(
    ("value", "dtype", "want"),
    [
        (np.float64(1 + 2**-11 + 2**-40), "f16", 1 + 2**-10),
        (np.float64(1 + 2**-8 + 2**-40), "bf16", 1 + 2**-7),
        (np.int64(-(2**60) - 2**36 - 1), "f32", -(2**60) - 2**37),
        (np.uint64(2**63 + 2**55 + 1), "bf16", 2**63 + 2**56),
        (np.nextafter(np.longdouble(1 + 2**-24), np.longdouble(2)), "f32", 1 + 2**-23),
        (np.float64(65519.999), "f16", 65504),
    ],
)
def test_values_are_rounded_once(folder: Folder, value: Any, dtype: str, want: float) -> None:
    assert read_back(folder, np.array([[value]]), "--dtype", dtype)[0, 0] == float(want)


DAMAGED = {
    "empty": b"",
    "magic": b"1,2,3\n4,5,6\n",
    "zip archive": b"PK\x03\x04" + bytes(40),
    "version 4.0": b"\x93NUMPY\x04" + crafted(HEADER)[7:],
    "before its header": crafted(HEADER)[:9],
    "truncated: the header": b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}",
    "truncated: the shape": crafted(HEADER)[:-1],
    "trailing bytes": crafted(HEADER) + b"\0",
    "overflows 64 bits": crafted(HEADER.replace("1,", "99999999999999999999,")),
    "size of the shape": crafted(HEADER.replace("1,", "4294967296, 4294967296,"), b""),
    "axis length": crafted(HEADER.replace("1,", "-1,")),
    "',' or ')'": crafted(HEADER.replace("1,", "1.0,")),
    "True or False": crafted(HEADER.replace("False", "0")),
    "no 'shape'": crafted("{'descr': '<f4', 'fortran_order': False}"),
    "repeated key": crafted(HEADER.replace("}", "'shape': (2,)}")),
    "closing quote": crafted("{'descr"),
    "only padding": crafted(HEADER + " x"),
    "unknown type": crafted(HEADER.replace("f4", "f3")),
    "more than 4 axes": saved(np.zeros((1, 2, 4, 5, 8))),
    "complex": saved(np.zeros(2, np.complex64)),
    "objects": saved(np.array([None, 1])),
    "structured": saved(np.zeros(2, [("x", "f4")])),
    "strings": saved(np.array(["a"])),
    "dates": saved(np.zeros(2, "M8[s]")),
    "raw bytes": saved(np.zeros(2, "V2")),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_damaged_files(folder: Folder, cause: str) -> None:
    (folder.path / "q.npy").write_bytes(DAMAGED[cause])
    folder.refuse([], "--q q.npy", cause)


def test_mutated_files_never_crash(folder: Folder) -> None:
    random = np.random.default_rng(0)
    intact = saved(folder.load("k"))
    for _ in range(150):
        mutated = bytearray(intact)
        mutated[random.integers(80)] = random.choice(list(b"\0\xff'(),:{}09-L "))
        length = len(intact) if random.random() < 0.8 else int(random.integers(140))
        (folder.path / "k.npy").write_bytes(mutated[:length])
        process = folder.run()
        assert process.returncode == 0 or (process.returncode == 2 and "--k" in process.stderr)


def test_input_from_a_pipe(folder: Folder) -> None:
    v = np.arange(40_000).reshape(1, 100, 1, 400)  # more than one read's worth
    folder.save(q=np.ones((100, 1, 1)), k=np.ones((100, 1, 1)))
    piped = saved(v).decode("latin-1")
    process = folder.run("--v", "/dev/stdin", input=piped, encoding="latin-1")
    assert process.returncode == 0, process.stderr
    np.testing.assert_array_equal(folder.load("out"), v[0])
