import os

import pytest

import omniattn


def present(backend):
    try:
        omniattn.get_device(backend)
    except omniattn.Error as error:
        if backend in os.environ.get("OMNIATTN_REQUIRE", "").split(","):
            raise
        pytest.skip(f"no {backend} device: {error}")
    return backend


@pytest.fixture(params=["reference", "vulkan", "cuda"])
def device(request):
    return present(request.param)


@pytest.fixture(params=["vulkan", "cuda"])
def gpu(request):
    return present(request.param)


@pytest.fixture
def vulkan():
    return present("vulkan")
