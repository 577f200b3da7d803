"""Chooses what a comparison times: kernels, their peers, and workloads."""

import importlib.util
import json
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from contenders import GGML_PEERS, TORCH_PEERS, Setup, Workload, flag_limit, torch_limit
from standard import DENSE_AND_CAUSAL, GROUPS, MASKED_BACKWARD, UNMASKED_BACKWARD

INFERENCE = [
    *(f"decode-b1-32k{form}" for form in ("", "-q8_0", "-q4_0", "-e4m3", "-paged")),
    *("decode-b32-4k", "decode-b32-4k-paged", "decode-uniform", "decode-skewed"),
    *("latent-h16", "latent-h128", "mixed"),
    *("causal-gqa-8k", "causal-gqa-8k-paged"),
]
BACKWARD = [*UNMASKED_BACKWARD, *MASKED_BACKWARD]
DEFAULT_WORKLOADS = {
    "cuda/hopper": [*DENSE_AND_CAUSAL, "append", "window", "documents", *BACKWARD],
    "vulkan/matrix": [
        *("dense-d128", "dense-d64", "causal-d128", "causal-gqa-8k", "window"),
        *("dense-d128-backward", "causal-d128-backward"),
    ],
    "vulkan/portable": ["dense-d64", "causal-d128"],
    "cuda": INFERENCE,
    "vulkan": INFERENCE,
}
EVERYDAY = [
    *("dense-d128", "causal-gqa-8k", "causal-1k", "vision", "diffusion"),
    *("window", "documents", "decode-b1-32k", "decode-b32-4k", "causal-d128-backward"),
]


@dataclass
class Pairing:
    """One of our kernels against the fastest of some peers."""

    kernel: str
    peers: list[str]
    workload: Workload
    absent_peers: dict[str, str]  # why each that would have taken part is not installed
    group: str  # whose mean it counts in


@dataclass
class Selection:
    """An empty list leaves the choice open. No peers at all is None."""

    workloads: Sequence[str]
    kernels: Sequence[str]
    peers: Sequence[str] | None


class UsageError(Exception):
    pass


def ask_omniattn(setup: Setup, *arguments: str) -> Any:
    try:
        process = subprocess.run(
            [setup.omniattn, *arguments, "--json"], capture_output=True, check=False
        )
    except OSError as error:
        raise UsageError(f"--omniattn {setup.omniattn}: {error.strerror}") from error
    if process.returncode != 0:
        raise UsageError(process.stderr.decode(errors="replace").strip())
    return json.loads(process.stdout)


def list_workloads(setup: Setup, names: Sequence[str]) -> list[Workload]:
    listing = ask_omniattn(setup, "bench", "--list", *setup.mask_flags(), *dict.fromkeys(names))
    return list(listing["workloads"])


def list_kernels(setup: Setup, *, has_workloads: bool) -> list[str]:
    """Those of every GPU. A software device counts only if there is no GPU."""
    devices = ask_omniattn(setup, "devices")["devices"]
    candidates = [device for device in devices if device["backend"] != "reference"]
    gpus = [device for device in candidates if not device["software"]]
    if not candidates:
        raise UsageError("there is no device; `omniattn devices` tells why")
    if not gpus and not has_workloads and not setup.allow_slow:
        raise UsageError("there is only a software device: name a shape, such as 1,4,4,256,256,64")
    return [
        f"{device['id']}/{kernel}"
        for device in gpus or candidates
        for kernel in device["kernels"]
        if kernel != "decode"  # a pass of each of the others
    ]


def absent_peers(setup: Setup, kernels: Sequence[str]) -> dict[str, str]:
    """Those that are not installed, with the reason."""
    absent: dict[str, str] = {}
    if not importlib.util.find_spec("torch"):
        absent |= dict.fromkeys(TORCH_PEERS, "this Python has no PyTorch")
    elif not any(kernel.startswith("cuda") for kernel in kernels):
        devices = ask_omniattn(setup, "devices")["devices"]
        if all(device["backend"] != "cuda" for device in devices):
            absent |= dict.fromkeys(TORCH_PEERS, "there is no CUDA device")
    if not shutil.which(setup.ggml):
        absent |= dict.fromkeys(GGML_PEERS, f"there is no program {setup.ggml}")
    return absent


def device_and_kernel(kernel: str) -> str:
    """'vulkan:1/matrix/tile_q=64' gives 'vulkan/matrix'."""
    device, *rest = kernel.split("/")
    return "/".join([device.split(":")[0], *rest[:1]])


def all_peers(kernel: str, workload: Workload) -> list[str]:
    """ggml has no backward pass, so there Vulkan meets CUDA's peers."""
    if kernel.startswith("vulkan") and not workload["gradients"]:
        return list(GGML_PEERS)
    return list(TORCH_PEERS)


def usual_peers(kernel: str, workload: Workload) -> list[str]:
    """The one that the kernel is measured against, and FlexAttention where that is needed."""
    if not kernel.startswith("vulkan"):
        first = "cudnn"
    elif workload["gradients"]:
        first = "fa2"
    else:
        is_portable = device_and_kernel(kernel) == "vulkan/portable"
        return ["ggml-scalar"] if is_portable else list(GGML_PEERS)
    has_block_mask = flag_limit(workload) and not workload["dense_mask"]
    is_beyond_first = has_block_mask or torch_limit(first, workload)
    needs_flex = is_beyond_first and not torch_limit("flex", workload)
    return [first, "flex"] if needs_flex else [first]


def pair_installed(
    kernel: str, peers: Sequence[str], workload: Workload, absent: dict[str, str], group: str
) -> Pairing:
    missed = {peer: absent[peer] for peer in peers if peer in absent}
    return Pairing(kernel, [peer for peer in peers if peer not in absent], workload, missed, group)


def pair(setup: Setup, selection: Selection) -> list[Pairing]:
    if setup.mask_flags() and not selection.workloads:
        raise UsageError("a mask needs a workload or a shape")
    kernels = selection.kernels or list_kernels(setup, has_workloads=bool(selection.workloads))
    absent = absent_peers(setup, kernels) if selection.peers == [] else {}
    choose_peers = usual_peers if selection.kernels else all_peers
    named = list_workloads(setup, selection.workloads) if selection.workloads else []
    pairings = []
    for kernel in dict.fromkeys(kernels):
        usual = DEFAULT_WORKLOADS.get(device_and_kernel(kernel), DENSE_AND_CAUSAL)
        for workload in named or list_workloads(setup, usual if selection.kernels else EVERYDAY):
            peers = (
                [] if selection.peers is None else selection.peers or choose_peers(kernel, workload)
            )
            pairings.append(pair_installed(kernel, peers, workload, absent, kernel))
    return pairings


def pair_standard(setup: Setup) -> list[Pairing]:
    """Those of the backends that have a GPU here."""
    devices = ask_omniattn(setup, "devices")["devices"]
    backends = {device["backend"] for device in devices if not device["software"]}
    groups = [group for group in GROUPS if group.kernel in backends]
    if not groups:
        raise UsageError("--standard needs a GPU; `omniattn devices` tells what there is")
    absent = absent_peers(setup, [group.kernel for group in groups])
    return [
        pair_installed(group.kernel, group.peers, workload, absent, group.title)
        for group in groups
        for workload in list_workloads(setup, group.workloads)
    ]
