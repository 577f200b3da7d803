"""The comparison whose results docs/performance.md has."""

from dataclasses import dataclass

DENSE_AND_CAUSAL = ["dense-d128", "causal-d128", "dense-d64", "dense-d256", "causal-gqa-8k"]
MASKED = ["append", "window", "documents", "softcap"]
UNMASKED_BACKWARD = [f"{name}-backward" for name in DENSE_AND_CAUSAL if name != "dense-d256"]
MASKED_BACKWARD = ["window-backward", "documents-backward"]
DECODE = ["decode-b1-32k", "decode-b32-4k"]
OTHER_SHAPES = [
    *("dense-512", "causal-512", "dense-1k", "causal-1k", "vision", "diffusion"),
    *("causal-d80", "causal-d96", "causal-token-major", "ggml-interface"),
]
# Its scalar path is slower than both on prefill.
GGML_PREFILL = ["ggml-coopmat2", "ggml-khr"]


@dataclass
class Group:
    """Workloads whose speed-ups make one mean."""

    title: str
    kernel: str
    peers: list[str]
    workloads: list[str]


def with_atomics(workloads: list[str]) -> list[str]:
    return [f"{name},atomics" for name in workloads]


GROUPS = [
    Group("CUDA forward, dense and causal", "cuda", ["cudnn"], DENSE_AND_CAUSAL),
    Group("CUDA forward, masks and modifiers", "cuda", ["flex"], MASKED),
    Group("CUDA forward, other shapes", "cuda", ["cudnn"], OTHER_SHAPES),
    Group("CUDA forward, a long sparse mask", "cuda", ["flex"], ["sparse-128k"]),
    Group("CUDA forward, a long sparse mask beside cuDNN", "cuda", ["cudnn"], ["sparse-128k"]),
    Group("CUDA backward, dense and causal", "cuda", ["cudnn"], UNMASKED_BACKWARD),
    Group(
        "CUDA backward with atomics, dense and causal",
        "cuda",
        ["cudnn"],
        with_atomics(UNMASKED_BACKWARD),
    ),
    Group("CUDA backward, masks", "cuda", ["flex"], MASKED_BACKWARD),
    Group("CUDA backward with atomics, masks", "cuda", ["flex"], with_atomics(MASKED_BACKWARD)),
    Group("CUDA decode", "cuda", ["cudnn"], DECODE),
    Group("Vulkan forward", "vulkan", GGML_PREFILL, [*DENSE_AND_CAUSAL, "append", "window"]),
    Group("Vulkan forward beside FlashAttention-2 on CUDA", "vulkan", ["fa2"], DENSE_AND_CAUSAL),
    Group(
        "Vulkan forward, other shapes",
        "vulkan",
        GGML_PREFILL,
        # ggml declines bf16.
        [name.replace("diffusion", "diffusion,dtype=f16") for name in OTHER_SHAPES],
    ),
    Group("Vulkan forward, a long sparse mask", "vulkan", GGML_PREFILL, ["sparse-128k"]),
    Group("Vulkan decode", "vulkan", [*GGML_PREFILL, "ggml-scalar"], DECODE),
]
