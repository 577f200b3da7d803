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
    with torch.device("cuda" if backend == "cuda" else "cpu") as device:
        yield device
    omniattn.torch.set_cpu_device(previous)
