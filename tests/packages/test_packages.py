"""Builds and runs an application outside the checkout, in each way that the library is offered.

OMNIATTN_BUILD names a finished release build. CMAKE_PREFIX_PATH leads to the Vulkan build tools.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["OMNIATTN_BUILD"])
HEADER = (ROOT / "include/omniattn/omniattn.h").read_text()
VERSION = ".".join(re.findall(r"#define OA_VERSION_\w+ (\d+)", HEADER))
AVERAGE = f"{VERSION} gives 4.000\n"
SECOND_KEY = "kv == 1 ? score : -inf"
C_LIBRARY = re.compile(r"lib(c|m|dl|pthread)\.so\.\d|ld-linux.*")


def attempt(*command, **environment):
    words = [str(word) for word in command]
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)


def run(*command, **environment):
    process = attempt(*command, **environment)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def needed_by(file):
    return set(re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "--dynamic", file)))


def files_in(folder):
    return {str(file.relative_to(folder)) for file in folder.rglob("*") if not file.is_dir()}


def library_folder(prefix):
    return next(prefix.rglob("libomniattn.a")).parent


def configure(folder, *options):
    shutil.copytree(Path(__file__).parent / "consumer", folder, dirs_exist_ok=True)
    return attempt("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *options)


def build(folder, *options):
    process = configure(folder, *options)
    assert process.returncode == 0, process.stderr
    run("cmake", "--build", folder / "build", "--parallel", os.cpu_count())
    return folder / "build"


def assert_both_kinds_run(folder, prefix):
    built = build(folder, f"-DCMAKE_PREFIX_PATH={prefix}", "-DKINDS=shared;static")
    for kind in ("shared", "static"):
        assert run(built / f"with_{kind}") == AVERAGE
        assert ("libomniattn.so.0" in needed_by(built / f"with_{kind}")) == (kind == "shared")


# ---- cmake --install, find_package, pkg-config and CPack ----


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An install that has been moved."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def test_no_file_names_the_build_machine(prefix):
    cache = (BUILD / "CMakeCache.txt").read_text()
    tools = re.findall(r"OMNIATTN_GLSLANG_LIBRARY:\w+=(/.*)/", cache)
    for name in files_in(prefix):
        for path in (ROOT, BUILD, prefix.parent, *tools):
            assert os.fsencode(path) not in (prefix / name).read_bytes(), f"{name} holds {path}"


def test_the_installed_command_runs(prefix):
    assert "1 passed" in run(prefix / "bin/omniattn", "check", "merge", "--device", "vulkan")


def test_find_package(prefix, tmp_path):
    assert_both_kinds_run(tmp_path, prefix)


def test_find_package_checks_versions_and_components(prefix, tmp_path):
    major, minor, _ = map(int, VERSION.split("."))
    for wanted, is_met in {
        f"{VERSION};EXACT;COMPONENTS;vulkan;cuda": True,
        f"{major}.0": True,
        f"{major}.{minor + 1}": False,
        f"{major + 1}.0": False,
        "COMPONENTS;metal": False,
    }.items():
        process = configure(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWANTED={wanted}")
        assert (process.returncode == 0) == is_met, wanted + process.stderr


@pytest.mark.parametrize("is_static", [False, True])
def test_pkg_config(prefix, tmp_path, is_static):
    libraries = library_folder(prefix)

    def ask(*options):
        path = str(libraries / "pkgconfig")
        return shlex.split(run("pkg-config", *options, "omniattn", PKG_CONFIG_PATH=path))

    assert ask("--modversion") == [VERSION]
    flags = ask("--cflags", "--libs", *(["--static"] if is_static else []))
    if is_static:
        flags[flags.index("-lomniattn")] = "-l:libomniattn.a"
    else:
        flags.append(f"-Wl,-rpath,{libraries}")
    source = shutil.copy(Path(__file__).parent / "consumer/main.c", tmp_path)
    run("cc", source, *flags, "-o", tmp_path / "app")
    assert run(tmp_path / "app") == AVERAGE
    assert ("libomniattn.so.0" in needed_by(tmp_path / "app")) != is_static


def test_the_archive(prefix, tmp_path):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path / "packed")
    (archive,) = (tmp_path / "packed").glob(f"omniattn-{VERSION}-linux-*.tar.gz")
    with tarfile.open(archive) as contents:
        (top,) = {Path(name).parts[0] for name in contents.getnames()}
    run("tar", "-xf", archive, "-C", tmp_path)
    shutil.rmtree(tmp_path / "packed")
    assert files_in(tmp_path / top) == files_in(prefix)
    assert run(tmp_path / top / "bin/omniattn", "--version") == f"omniattn {VERSION}\n"
    assert_both_kinds_run(tmp_path / "app", tmp_path / top)


# ---- FetchContent, whose one build is also the Vulkan-only library ----


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A repository of the working tree, so that uncommitted changes are tested."""
    folder = tmp_path_factory.mktemp("repository")
    git = ("git", "-C", ROOT, "--git-dir", folder, "--work-tree", ROOT)
    names = run("git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard")
    run("git", "init", "--bare", "--initial-branch=main", folder)
    run(*git, "update-index", "--add", "--remove", "--", *names.splitlines())
    run(*git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test")
    return folder.as_uri()


@pytest.fixture(scope="module")
def fetched(url, tmp_path_factory):
    """The application's build, and what it was like before it asked for anything."""
    folder = tmp_path_factory.mktemp("fetched")
    process = configure(folder, f"-DURL={url}", "-DKINDS=static", "-DOMNIATTN_CUDA=OFF")
    assert process.returncode == 0, process.stderr
    built = folder / "build"
    before, after = ((built / f"{x}.txt").read_text().splitlines() for x in ("before", "after"))
    changed = {line.partition("=")[0] for line in set(before) ^ set(after)}
    entries = {file.name for file in built.iterdir()}
    build(folder, "-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    run("cmake", "--install", built, "--prefix", folder / "own")
    return built, changed, entries


@pytest.fixture(scope="module")
def vulkan_only(fetched):
    """A stripped install with a copy of glslang, and the application beside it."""
    folder = fetched[0].parent
    built = build(folder, "-DOMNIATTN_INSTALL=ON", "-DOMNIATTN_INSTALL_GLSLANG=ON")
    run("cmake", "--install", built, "--strip", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_fetch_content(fetched):
    assert run(fetched[0] / "with_static") == AVERAGE


def test_fetch_content_leaves_the_parent_alone(fetched):
    built, changed, entries = fetched
    expected = re.compile("omniattn_|fetchcontent_|__cmake_", re.IGNORECASE)
    assert {name for name in changed if not expected.match(name)} == set()
    assert not entries & {"bin", "lib", "compile_commands.json", "CPackConfig.cmake"}
    assert files_in(built.parent / "own") == {"bin/with_static"}
    assert "Total Tests: 0" in run("ctest", "--test-dir", built, "--show-only")
    commands = json.loads((built / "compile_commands.json").read_text())
    (own,) = (each["command"] for each in commands if "with_static" in each["command"])
    assert "-std=gnu99" in own
    assert not re.search(r" -(W|D(?!NDEBUG)|f|isystem)", own)
    assert own.count(" -I") == 1


def test_the_vulkan_only_library_is_small_and_needs_only_the_c_library(vulkan_only):
    library = library_folder(vulkan_only) / "libomniattn.so"
    print(f"{library.stat().st_size} bytes")
    assert library.stat().st_size < 3_000_000
    assert not (vulkan_only / "include/omniattn/cuda.h").exists()
    for file in (library, vulkan_only / "bin/with_static"):
        assert all(C_LIBRARY.fullmatch(name) for name in needed_by(file))


def test_a_shipped_glslang_is_found(fetched, vulkan_only, tmp_path):
    built = build(tmp_path, f"-DCMAKE_PREFIX_PATH={vulkan_only}", "-DKINDS=shared")
    for program in (built / "with_shared", vulkan_only / "bin/with_static"):
        process = attempt(program, SECOND_KEY, LD_DEBUG="files")
        assert process.stdout == f"{VERSION} gives 6.000\n"
        assert f"calling init: {vulkan_only}/lib/omniattn/libglslang" in process.stderr

    # Alone, the same program has only the machine's glslang, if there is one.
    alone = attempt(fetched[0] / "with_static", SECOND_KEY).stdout
    assert "gives 6.000" in alone or "put it on the library path" in alone
