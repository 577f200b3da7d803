"""The package as a user gets it: built by pip from this repository's last commit."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import omniattn

PROJECT = Path(__file__).parents[4]

PROGRAM = """
import numpy as np, omniattn
q = np.random.default_rng(0).standard_normal((1, 2, 20, 16), dtype=np.float32)
vulkan = omniattn.attention(q, q, q, score="tanh(score)", device="vulkan")
reference = omniattn.attention(q, q, q, score="tanh(score)", device="reference")
np.testing.assert_allclose(vulkan, reference, atol=1e-5)
print(omniattn._library.library._name)
"""


def run(*command, folder, **variables):
    environment = dict(os.environ)
    for name in ("PYTHONPATH", "OMNIATTN_LIBRARY"):
        environment.pop(name, None)
    done = subprocess.run(
        command, cwd=folder, env=environment | variables, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_a_wheel_from_a_git_url(vulkan, tmp_path):
    pip = (sys.executable, "-m", "pip")
    run(*pip, "wheel", "--no-deps", "--no-cache-dir", f"git+{PROJECT.as_uri()}", folder=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.name.startswith(f"omniattn-{omniattn.__version__}-py3-none-")
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert {"omniattn/py.typed", "omniattn/torch/__init__.py"} <= names
    assert not any("stdc++" in name for name in names)
    assert all(name.startswith("omniattn/") for name in names)

    site = tmp_path / "site"
    run(*pip, "install", "--no-deps", "--no-compile", "--target", site, wheel, folder=tmp_path)
    library = run(sys.executable, "-c", PROGRAM, folder=tmp_path, PYTHONPATH=str(site)).stdout
    assert Path(library.strip()).parent == site / "omniattn"


def test_a_build_without_a_shader_compiler_leaves_out_vulkan_and_says_so(tmp_path):
    source, not_glslang = PROJECT / "bindings/python", sys.executable
    configured = run(
        "cmake", "-S", source, "-B", ".", f"-DOMNIATTN_GLSLANG={not_glslang}", folder=tmp_path
    )
    assert "built without Vulkan" in " ".join(configured.stderr.split())
    assert "The Vulkan backend needs" in (tmp_path / "no-vulkan.txt").read_text()
    assert (tmp_path / "omniattn/backends/cuda").exists()
    assert not (tmp_path / "omniattn/backends/vulkan").exists()
