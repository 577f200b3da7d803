"""Results appear whole and together, or no file changes."""

import io
import os
import resource
import stat
from pathlib import Path

import numpy as np
import pytest
from harness import Folder, normal


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--out q.npy", "same file as the input --q"),
        ("--lse sub/../v.npy", "same file as the input --v"),
        ("--out soft.npy", "same file as the input --k"),
        ("--out hard.npy", "same file as the input --k"),
        ("--lse out.npy", "same file as --out"),
        ("--lse new.npy --row-max sub/../new.npy", "same file as --lse"),
        ("--lse sub", "directory"),
        ("--lse absent/lse.npy", "absent/lse.npy"),
        ("--lse q.npy/lse.npy", "q.npy/lse.npy"),
        ("--lse dangling.npy", "link"),
        ("--out /dev/stdout", "standard output"),
    ],
)
def test_bad_paths(folder: Folder, flags: str, cause: str) -> None:
    (folder.path / "sub").mkdir()
    (folder.path / "soft.npy").symlink_to("k.npy")
    (folder.path / "hard.npy").hardlink_to(folder.path / "k.npy")
    (folder.path / "dangling.npy").symlink_to("nowhere")
    folder.refuse(flags.split(), cause)


def test_a_failed_write_keeps_the_old_files(folder: Folder) -> None:
    def limit_file_size() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512))

    folder.save(out=normal(3), lse=normal(4))
    flags = ["--lse", "lse.npy", "--row-max", "max.npy"]
    folder.refuse(flags, "--out", "cannot write", status=1, preexec_fn=limit_file_size)


@pytest.mark.skipif(not Path("/dev/full").is_char_device(), reason="no /dev/full")
def test_a_failure_of_the_last_output_leaves_no_other(folder: Folder) -> None:
    folder.save(out=normal(3))
    folder.refuse(["--lse", "lse.npy", "--row-max", "/dev/full"], "--row-max", status=1)


def test_replacing_keeps_links_and_permissions(folder: Folder) -> None:
    folder.save(target=normal(3))
    (folder.path / "target.npy").chmod(0o640)
    (folder.path / "out.npy").symlink_to("target.npy")
    names = set(folder.contents())
    assert folder.run().returncode == 0
    assert set(folder.contents()) == names
    assert (folder.path / "out.npy").is_symlink()
    assert stat.S_IMODE((folder.path / "target.npy").stat().st_mode) == 0o640
    assert folder.load("target").shape == (2, 4, 5, 8)


def test_a_pipe_is_written_in_place(folder: Folder) -> None:
    pipe = folder.path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert folder.run("--out", "pipe").returncode == 0
        received = np.load(io.BytesIO(reader.read()))
    assert pipe.is_fifo()
    np.testing.assert_array_equal(received, folder.compute().out)


def test_several_outputs_may_be_discarded(folder: Folder) -> None:
    process = folder.run("--out", os.devnull, "--row-max", os.devnull, "--lse", "lse.npy")
    assert process.returncode == 0, process.stderr
    assert Path(os.devnull).is_char_device()
    assert folder.load("lse").shape == (2, 4, 5)
