"""The mirror of the header, held to the header by the C compiler."""

import ctypes
import os
import re
import shlex
import subprocess
from pathlib import Path

import omniattn
from omniattn import _abi, _errors, _library, _tensor

INCLUDE = Path(__file__).parents[4] / "include"
HEADER = re.sub(r"/\*.*?\*/", "", (INCLUDE / "omniattn/omniattn.h").read_text(), flags=re.S)
STRUCTS = [kind for kind in ctypes.Structure.__subclasses__() if kind.__module__ == _abi.__name__]
SCALARS = {
    ctypes.c_bool: "bool",
    ctypes.c_float: "float",
    ctypes.c_double: "double",
    ctypes.c_uint32: "uint32_t",
    ctypes.c_int64: "int64_t",
    ctypes.c_uint64: "uint64_t",
    ctypes.c_char_p: "const char *",
}


def assert_in_c(claims):
    lines = [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    command = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11", "-fsyntax-only", "-x", "c"]
    source = "\n".join(["#include <omniattn/omniattn.h>", *lines])
    run = subprocess.run(
        [*command, f"-I{INCLUDE}", "-"], input=source, text=True, capture_output=True
    )
    assert run.returncode == 0, run.stderr


def test_every_field_has_the_headers_offset_size_and_type():
    assert len(STRUCTS) > 20
    claims = []
    for struct in STRUCTS:
        name = struct.__name__
        claims.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
        for field, kind in struct._fields_:
            member = f"(({name} *)0)->{field}"
            claims.append(f"offsetof({name}, {field}) == {getattr(struct, field).offset}")
            claims.append(f"sizeof({member}) == {ctypes.sizeof(kind)}")
            if spelled := SCALARS.get(kind) or (
                kind in (*STRUCTS, _abi.oa_dtype) and kind.__name__
            ):
                claims.append(f"_Generic({member}, {spelled}: 1, default: 0)")
    assert_in_c(claims)


def test_no_field_is_missing():
    """One could hide in padding, where sizes and offsets would not show it."""
    for struct in STRUCTS:
        body = re.search(rf"typedef struct {struct.__name__} {{(.*?)}}", HEADER, re.S)[1]
        assert body.count(";") == len(struct._fields_), struct.__name__


def test_constants_are_the_headers():
    claims = [f"{name} == {value}" for name, value in vars(_abi).items() if name.startswith("OA_")]
    claims += [f"OA_BACKEND_{name.upper()} == {code}" for code, name in enumerate(_abi.BACKENDS)]
    claims += [f"OA_{name.upper()} == {code}" for code, name in enumerate(_abi.DTYPES) if code]
    assert_in_c(claims)
    version = re.findall(r"#define OA_VERSION_\w+ (\d+)", HEADER)
    assert omniattn.__version__ == ".".join(version)


def test_item_sizes_are_the_librarys():
    dtype_bytes = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_int, ctypes.c_uint64)(
        ("oa_dtype_bytes", _library.library)
    )
    sizes = {name: dtype_bytes(code, 1) for code, name in enumerate(_abi.DTYPES) if code}
    assert sizes == _tensor.ITEM_BYTES


def test_each_status_has_its_exception():
    statuses = {int(code): name for name, code in re.findall(r"OA_ERROR_(\w+) = (\d+)", HEADER)}
    expected = {code: name.title().replace("_", "") + "Error" for code, name in statuses.items()}
    assert {code: kind.__name__ for code, kind in _errors.BY_STATUS.items()} == expected
    assert set(expected.values()) <= set(omniattn.__all__)


def agrees(kind, declaration):
    """Whether a parameter's ctypes type is passed as its C declaration is."""
    spelled = declaration.replace("const ", "").split()[0]
    if "*" not in declaration:
        by_value = {"size_t": ctypes.c_size_t, "oa_mask_fn": _abi.oa_mask_fn}
        by_value |= {name: scalar for scalar, name in SCALARS.items()}
        return kind is by_value.get(spelled, ctypes.c_int)
    if hasattr(_abi, spelled):
        return kind is ctypes.POINTER(getattr(_abi, spelled))
    return kind in (ctypes.c_void_p, ctypes.c_char_p) or issubclass(kind, ctypes._Pointer)


def test_prototypes_are_the_headers():
    for name in (*_library.FALLIBLE, *_library.INFALLIBLE):
        result, parameters = re.search(rf"OA_API ([^;(]*)\b{name}\((.*?)\)", HEADER, re.S).groups()
        declarations = [] if parameters == "void" else parameters.split(",")
        kinds = _library.function(name).argtypes
        assert (result.strip() == "oa_status") == (name in _library.FALLIBLE), name
        assert len(kinds) == len(declarations), name
        assert all(map(agrees, kinds, declarations)), name
