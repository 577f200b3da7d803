from pathlib import Path

import pytest
from harness import Folder, devices


@pytest.fixture
def folder(tmp_path: Path) -> Folder:
    return Folder(tmp_path)


def present(backend: str) -> str:
    if all(each["backend"] != backend for each in devices()):
        pytest.skip(f"no {backend} device")
    return backend


@pytest.fixture(params=["reference", "vulkan", "cuda"])
def device(request: pytest.FixtureRequest) -> str:
    return present(request.param)


@pytest.fixture(params=["vulkan", "cuda"])
def gpu(request: pytest.FixtureRequest) -> str:
    """For passes and splits, which the reference does not have."""
    return present(request.param)
