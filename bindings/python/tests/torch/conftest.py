import contextlib

import pytest
import torch

import omniattn.torch


@pytest.fixture
def place(request):
    """The torch device for a backend, which is the reference unless the test asks for others."""
    backend = getattr(request, "param", "reference")
    if backend == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA device")
    if backend == "vulkan":
        request.getfixturevalue("vulkan")
    torch.manual_seed(0)
    previous = omniattn.torch.set_cpu_device("reference" if backend == "cuda" else backend)
    device = torch.device("cuda" if backend == "cuda" else "cpu")
    with device if backend == "cuda" else contextlib.nullcontext():
        yield device
    omniattn.torch.set_cpu_device(previous)
