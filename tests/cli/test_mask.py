"""`omniattn mask`, and expressions and saved masks in `omniattn run`."""

import re
import xml.etree.ElementTree as ET
from typing import Any

import numpy as np
import pytest
from harness import Folder, Process, assert_close, assert_fails, normal, omniattn, strict_json
from saved_mask import read_mask

SVG = "{http://www.w3.org/2000/svg}"


def attempt(folder: Folder, text: str, q_len: int, kv_len: int, *flags: str) -> Process:
    lengths = ["--q-len", str(q_len), "--kv-len", str(kv_len)]
    return omniattn("mask", text, *lengths, *flags, cwd=folder.path)


def mask(folder: Folder, text: str, q_len: int, kv_len: int, *flags: str) -> str:
    process = attempt(folder, text, q_len, kv_len, *flags)
    assert process.returncode == 0, process.stderr
    return process.stdout


def elements(folder: Folder, text: str, q_len: int, kv_len: int, *flags: str) -> Any:
    mask(folder, text, q_len, kv_len, *flags, "--out", "saved")
    return read_mask(folder.path / "saved")


def test_counts(folder: Folder) -> None:
    report = strict_json(mask(folder, "kv <= q_pos", 512, 1664, "--heads", "2", "--json"))
    counts = [report[f"{kind}_blocks"] for kind in ("full", "partial", "absent")]
    assert counts == [2 * 42, 2 * 4, 2 * 6]
    assert report["visible"] == 2 * np.tri(512, 1664, 1152).sum()
    assert report["density"] == pytest.approx(np.tri(512, 1664, 1152).mean())
    assert (report["tiles"], report["bytes"]) == (1, 48 + 8 * (16 + 8 + 8) + 2048)
    assert "84 full, 8 partial, 12 absent" in mask(folder, "kv <= q_pos", 512, 1664, "--heads", "2")


def test_axes_offset_and_a_leading_minus(folder: Folder) -> None:
    flags = ["--batch", "2", "--heads", "3", "--q-offset", "-2", "--block", "4,5"]
    b, h, q, kv = np.indices((2, 3, 9, 14))
    got = elements(folder, "-q_pos + kv <= 4 * b + h", 9, 14, *flags)
    np.testing.assert_array_equal(got, kv <= q - 2 + 4 * b + h)


@pytest.mark.parametrize("stored", ["?", "u1", ">i8", "f2", ">f8"])
@pytest.mark.parametrize("shape", [(), (7,), (5, 7), (1, 5, 7), (2, 3, 5, 7)], ids=str)
def test_a_tensor_keeps_its_rank(folder: Folder, stored: str, shape: tuple[int, ...]) -> None:
    flags = np.random.default_rng(1).random(shape) < 0.6
    folder.save(t=np.array(flags, stored, order="F"))
    index = f"[{', '.join(['b', 'h', 'q', 'kv'][4 - len(shape) :])}]" if shape else ""
    options = ["--batch", "2", "--heads", "3", "--tensor", "t=t.npy"]
    got = elements(folder, f"t{index} > 0", 5, 7, *options)
    np.testing.assert_array_equal(got, np.broadcast_to(flags, got.shape))


def test_scalars_take_their_type_from_their_text(folder: Folder) -> None:
    flags = ["--scalar", "n=16777217", "--scalar", "x=-2.5", "--scalar", "on=true"]
    got = elements(folder, "on && kv + x < n % 2", 1, 6, *flags)
    assert got.ravel().tolist() == [True] * 4 + [False] * 2


@pytest.mark.parametrize(("q_len", "kv_len", "block"), [(70, 300, "24,40"), (500, 999, "3,5")])
def test_the_picture_shades_each_cell(folder: Folder, q_len: int, kv_len: int, block: str) -> None:
    text = "kv < 2 * q && (kv < 50 || (q * kv) % 7 < q // 16 % 8)"
    dense = elements(folder, text, q_len, kv_len)[0, 0]
    heading, _, *lines = (
        mask(folder, text, q_len, kv_len, "--block", block).split("\n\n")[1].splitlines()
    )
    height, width = map(int, heading.split("a cell is ")[1].split(" x "))
    cells = [
        [dense[q : q + height, kv : kv + width] for kv in range(0, kv_len, width)]
        for q in range(0, q_len, height)
    ]
    wanted = [
        "".join("-+*#"[3 * cell.sum() // cell.size] if cell.any() else "." for cell in row)
        for row in cells
    ]
    assert [line.replace(" ", "") for line in lines] == wanted


def test_the_svg_shows_the_elements(folder: Folder) -> None:
    text = "kv <= q + h && kv % 5 > 0"
    dense = elements(folder, text, 20, 30, "--heads", "2", "--svg", "mask.svg")
    page = ET.parse(folder.path / "mask.svg").getroot()
    assert page.findtext(f"{SVG}text") == text
    drawn = np.zeros_like(dense[0])
    for head, panel in zip(drawn, page.findall(f"{SVG}g/{SVG}svg"), strict=True):
        for line in re.findall(r"M(\d+) (\d+)h(\d+)", "".join(path.attrib["d"] for path in panel)):
            kv, q, width = map(int, line)
            head[q, kv : kv + width] = True
    np.testing.assert_array_equal(drawn, dense[0])


def test_pictures_are_bounded_and_keep_a_thin_line(folder: Folder) -> None:
    lines = mask(folder, "q == kv", 1 << 20, 1 << 20, "--svg", "mask.svg").splitlines()
    assert len(lines) < 45
    assert lines[-32:] == ["." * 2 * i + "--" + "." * (62 - 2 * i) for i in range(32)]
    assert (folder.path / "mask.svg").stat().st_size < 10_000

    every_cell_differs = "kv % 4 > 0"
    flags = ["--batch", "3", "--heads", "5", "--svg", "mask.svg"]
    mask(folder, every_cell_differs, 128, 256, *flags)
    assert len(ET.parse(folder.path / "mask.svg").findall(f"{SVG}g")) == 8
    assert (folder.path / "mask.svg").stat().st_size < 2e6


@pytest.mark.parametrize(("q_len", "kv_len"), [(0, 0), (0, 7), (5, 0)])
def test_zero_lengths(folder: Folder, q_len: int, kv_len: int) -> None:
    assert elements(folder, "true", q_len, kv_len, "--svg", "mask.svg").shape[2:] == (q_len, kv_len)
    assert strict_json(mask(folder, "true", q_len, kv_len, "--json"))["density"] == 0
    folder.save(q=normal(2, 4, q_len, 8), k=normal(2, 2, kv_len, 8), v=normal(2, 2, kv_len, 8))
    for flags in (["--mask", "b <= h"], ["--mask-file", "saved"]):
        assert_close(folder.compute(*flags), folder.expect("f32"), "f32")


def test_an_expression_error_has_a_caret(folder: Folder) -> None:
    text = "kv <= q && widht > 3"
    for process in (attempt(folder, text, 4, 4), folder.run("--mask", text)):
        assert_fails(process, 2, "column 12", "widht")
        shown, caret = process.stderr.splitlines()[-2:]
        assert text in shown
        assert caret.index("^") == shown.index("widht")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--batch 0", "--batch '0'"),
        ("--block 0,4", "--block"),
        ("--tensor t", "a name, '=' and a value"),
        ("--tensor t=absent.npy", "absent.npy"),
        ("--tensor t=wide.npy", "element (1,) is 4294967296, which does not fit int32"),
        ("--tensor t=empty.npy", "is empty"),
        ("--tensor t=q.npy --svg q.npy", "same file as the input --tensor"),
        ("--svg saved", "same file as --out"),
        ("--svg absent/mask.svg", "--svg"),
        ("--scalar n=3000000000", "--scalar 'n=3000000000'"),
        ("--scalar x=wide", "--scalar 'x=wide'"),
        ("--scalar twice=1 --scalar twice=2", "twice"),
        ("--max-mask-bytes 1K", "budget is 1024; set --max-mask-bytes"),
        ("--max-mask-bytes -1", "positive integer"),
        ("--max-mask-bytes 99999999999G", "overflows"),
        ("--batch 100000 --heads 10000", "budget is 1073741824"),
        ("true", "EXPR is given twice"),
    ],
)
def test_bad_input_leaves_no_file(folder: Folder, flags: str, cause: str) -> None:
    folder.save(wide=np.array([1, 1 << 32]), empty=np.zeros((3, 0)))
    before = folder.contents()
    process = attempt(folder, "kv <= q", 4, 4, "--out", "saved", *flags.split())
    assert_fails(process, 2, cause)
    assert (process.stdout, folder.contents()) == ("", before)


def test_text_past_its_limits_is_refused(folder: Folder) -> None:
    assert_fails(attempt(folder, "true".ljust(65537), 4, 4), 2, "limit of 65536 bytes")
    assert_fails(attempt(folder, "(" * 257 + "true" + ")" * 257, 4, 4), 2, "limit of 256")


def test_a_hopeless_mask_is_refused_from_a_sample(folder: Folder) -> None:
    process = attempt(folder, "(q + kv) % 2 == 0", 1 << 22, 1 << 22, "--block", "16,16")
    assert_fails(process, 2, "by a sample", "--max-mask-bytes")


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--q-offset -2",
        "--kv-lens one.npy",
        "--kv-lens each.npy",
        "--kv-lens each.npy --q-offset 1",
    ],
)
def test_q_pos_agrees_with_causal(folder: Folder, flags: str) -> None:
    folder.save(one=np.array(4), each=np.array([6, 3]))
    wanted = folder.compute("--causal", *flags.split())
    assert_close(folder.compute("--mask", "kv_pos <= q_pos", *flags.split()), wanted, "f32")


def test_an_expression_gets_the_axes_that_it_needs(folder: Folder, device: str) -> None:
    reach = np.array([[1, 2, 3, 4], [4, 0, 6, 2]])
    folder.save(reach=reach)
    inputs = ["--tensor", "reach=reach.npy", "--scalar", "both=1"]
    got = folder.compute("--device", device, "--mask", "kv < reach[b, h] + q * both", *inputs)
    b, h, q, kv = np.indices((2, 4, 5, 7))
    assert_close(got, folder.expect("f32", mask=kv < reach[b, h] + q), "f32")
    assert folder.report["mask"]["partial_blocks"] == 8
    folder.compute("--mask", "kv < reach[1, 2] + q * both", *inputs)
    assert folder.report["mask"]["partial_blocks"] == 1


@pytest.mark.parametrize(("flags", "block"), [([], [16, 32]), (["--block", "2,3"], [2, 3])])
def test_run_takes_a_saved_mask(folder: Folder, flags: list[str], block: list[int]) -> None:
    dense = elements(folder, "(q + kv + h) % 3 > 0", 5, 7, "--heads", "2", "--block", "16,32")
    got = folder.compute("--mask-file", "saved", *flags)
    assert_close(got, folder.expect("f32", mask=dense), "f32")
    assert folder.report["mask"]["block"] == block


def test_run_indexes_a_mask_by_position(folder: Folder, device: str) -> None:
    dense = elements(folder, "(q + 2 * kv) % 3 > 0", 9, 20, "--batch", "2")
    folder.save(dense=dense)
    by_position = ["--device", device, "--mask-by-position", "--mask-file"]
    wanted = folder.expect("f32", mask=dense[..., 2:7, :7])
    assert_close(folder.compute(*by_position, "saved"), wanted, "f32")
    past_the_end = np.pad(dense, [(0, 0), (0, 0), (0, 2), (0, 0)])
    wanted = folder.expect("f32", mask=past_the_end[..., 6:, :7])
    assert_close(folder.compute(*by_position, "dense.npy", "--q-offset", "6"), wanted, "f32")


def test_a_long_saved_mask_is_read_whole(folder: Folder) -> None:
    dense = elements(folder, "kv <= q", 5, 7, "--block", "1024,1024")
    assert_close(folder.compute("--mask-file", "saved"), folder.expect("f32", mask=dense), "f32")


def test_run_refuses_bad_masks(folder: Folder) -> None:
    saved = ["--mask-file", "saved"]
    mask(folder, "kv <= q", 5, 8, "--out", "saved")
    folder.refuse(saved, "8 keys, but the tensors' lengths are 5 and 7", "--mask-by-position")
    folder.refuse(["--mask", "true", "--mask-by-position"], "is for --mask-file")
    folder.save(empty=np.zeros((0, 7), bool))
    folder.refuse(["--mask-file", "empty.npy", "--mask-by-position"], "is empty")
    mask(folder, "kv <= q", 5, 7, "--out", "saved")
    folder.refuse([*saved, "--mask", "true"], "exclude each other")
    folder.refuse([*saved, "--scalar", "n=1"], "--scalar is for an expression")
    folder.refuse(["--q", "saved"], "not a .npy file")
    folder.save(dense=np.tri(5, 7, dtype=bool))
    for flags in (saved, ["--mask-file", "dense.npy"], ["--mask", "kv <= q"]):
        folder.refuse([*flags, "--max-mask-bytes", "100"], "set --max-mask-bytes")
    data = (folder.path / "saved").read_bytes()
    for damaged, cause in [
        (data[:-1], "damaged"),
        (data[:70] + b"\xff" + data[71:], "checksum"),
        (data[1:], "not a .npy file or a saved mask"),
    ]:
        (folder.path / "saved").write_bytes(damaged)
        folder.refuse(saved, "--mask-file saved", cause)
