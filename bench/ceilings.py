"""What each GPU can do at most, as measured by programs that compute no attention."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from contenders import Setup, TorchWorker, Workload, flag, object_at, run_program

# "probe", and then either "device", "matrix_tflops" and "read_gbps", or "message".
Probe = dict[str, Any]
Ceiling = dict[str, Any]

LIMITS = ("matrix_tflops", "read_gbps")


def probe_from(name: str, reply: dict[str, Any]) -> Probe:
    if "device" not in reply or "message" in reply:
        return {"probe": name, "message": reply["message"]}
    return {"probe": name, "device": reply["device"]["name"]} | {key: reply[key] for key in LIMITS}


def probe_vulkan(setup: Setup, device: str) -> Probe:
    command = [setup.ceiling, f"--device={device}", *flag("--lock", setup.lock)]
    output, cause = run_program(command, setup.environment, setup.timeout)
    return probe_from(device, object_at(output, "{") or {"message": cause})


def run_probes(vulkan_devices: Iterable[str], worker: TorchWorker) -> list[Probe]:
    """PyTorch takes part only if a peer has already started it."""
    probes = [probe_vulkan(worker.setup, device) for device in vulkan_devices]
    if worker.process:
        probes.append(probe_from("torch", worker.ask("ceilings", {"name": "ceilings"})))
    for probe in probes:
        if "message" in probe:
            print(f"the probe {probe['probe']} failed: {probe['message']}", file=sys.stderr)
    return probes


def ceiling_of(device: str, probes: Sequence[Probe]) -> Ceiling:
    """The highest that any probe reached on a device of this name, through whichever interface."""
    ceiling: Ceiling = {"device": device}
    for limit in LIMITS:
        own = [(p[limit], p["probe"]) for p in probes if p.get("device") == device and p[limit]]
        ceiling[limit], ceiling[f"{limit}_probe"] = max(own, default=(None, None))
    return ceiling


def bound_of(workload: Workload, ceiling: Ceiling) -> str:
    """Only decode rotates its caches, so only it is sure to read memory."""
    if workload["caches"] == 1:
        return "matrix"
    if not all(ceiling[limit] for limit in LIMITS):
        return "memory"
    multiplying = workload["flops"] / ceiling["matrix_tflops"] / 1e12
    reading = workload["kv_bytes"] / ceiling["read_gbps"] / 1e9
    return "matrix" if multiplying > reading else "memory"


def share_of(figure: dict[str, Any], workload: Workload, ceiling: Ceiling) -> float | None:
    """None if no ceiling was measured, or if the one that was does not apply."""
    if figure["bound"] == "matrix":
        applies = ceiling["matrix_tflops"] and workload["dtype"] != "f32"
        return float(figure["tflops"] / ceiling["matrix_tflops"]) if applies else None
    reads_all = workload["mask"] in ("none", "causal") and not workload["user_mask"]
    applies = ceiling["read_gbps"] and reads_all
    return float(figure["kv_gbps"] / ceiling["read_gbps"]) if applies else None
