from pathlib import Path

import pytest
from harness import Folder, devices


@pytest.fixture
def folder(tmp_path: Path) -> Folder:
    return Folder(tmp_path)


@pytest.fixture(params=["reference", "vulkan", "cuda"])
def device(request: pytest.FixtureRequest) -> str:
    if all(each["backend"] != request.param for each in devices()):
        pytest.skip(f"no {request.param} device")
    return str(request.param)
