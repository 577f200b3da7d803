"""The result file of a comparison. docs/benchmarks.md gives the format."""

import json
import math
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ceilings import Probe, bound_of, ceiling_of, share_of
from contenders import Result, is_peer
from pairings import Pairing
from rounds import Entries, Entry, best_seconds

KIND = "omniattn-comparison"
FORMAT = 1

Report = dict[str, Any]
Figure = dict[str, Any]


def spread_of(best: Result, rounds: Sequence[Result]) -> float:
    """The wider of two ranges: of the best round's runs, and of the rounds' medians."""
    seconds: float = best["seconds"]
    runs = best.get("max_seconds", seconds) - best.get("min_seconds", seconds)
    slowest = max(result["seconds"] for result in rounds if result["status"] == "ok")
    return float(max(runs, slowest - seconds) / seconds)


def device_name(result: Result) -> str:
    return str((result.get("device") or {}).get("name", ""))


def summarise(name: str, entry: Entry, probes: Sequence[Probe]) -> Figure:
    workload = entry.workload
    figure: Figure = {"contender": name, "peer": is_peer(name), "workload": workload["name"]}
    figure["round_seconds"] = [result.get("seconds") for result in entry.rounds]
    if best := entry.best():
        ceiling = ceiling_of(device_name(best), probes)
        figure |= {"out_error": None, "workspace_bytes": None} | best
        figure["spread"] = spread_of(best, entry.rounds)
        figure["tflops"] = workload["flops"] / best["seconds"] / 1e12
        figure["kv_gbps"] = workload["kv_bytes"] / best["seconds"] / 1e9
        figure["bound"] = bound_of(workload, ceiling)
        figure["ceiling_share"] = share_of(figure, workload, ceiling)
        figure["first_result_seconds"] = (entry.cold or entry.rounds[0]).get("first_result_seconds")
        figure["cold"] = entry.cold is not None
    if entry.failed() or not entry.rounds:
        last = entry.rounds[-1] if entry.rounds else {"status": "failed", "message": "not run"}
        figure |= {"status": last["status"], "message": last["message"]}
    return figure


def ratio_of(pairing: Pairing, entries: Entries) -> dict[str, Any]:
    workload = pairing.workload["name"]
    seconds = best_seconds([pairing.kernel, *pairing.peers], workload, entries)
    timed_peers = [peer for peer in pairing.peers if peer in seconds]
    peer = min(timed_peers, key=seconds.__getitem__, default=None)
    ours = entries[pairing.kernel][workload].best()
    theirs = entries[peer][workload].best() if peer else None
    return {
        "kernel": pairing.kernel,
        "workload": workload,
        "group": pairing.group,
        "peer": peer,
        "peers_without_time": [name for name in pairing.peers if name not in seconds],
        "speedup": theirs["seconds"] / ours["seconds"] if ours and theirs else None,
        "same_device": device_name(ours) == device_name(theirs) if ours and theirs else None,
    }


def group_of(ratio: dict[str, Any]) -> str:
    return str(ratio.get("group", ratio["kernel"]))


def means_of(ratios: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    means = []
    for group in dict.fromkeys(map(group_of, ratios)):
        own = [ratio["speedup"] for ratio in ratios if group_of(ratio) == group]
        known = [speedup for speedup in own if speedup]
        means.append(
            {
                "group": group,
                "workloads": len(own),
                "timed": len(known),
                "speedup": statistics.geometric_mean(known) if known else None,
                "least_speedup": min(known, default=None),
            }
        )
    return means


def cost_of(pairing: Pairing, entries: Entries) -> dict[str, Any] | None:
    """A kernel's time on a workload over its time on the baseline, if it was given both."""
    own = entries[pairing.kernel]
    workload, baseline = pairing.workload["name"], pairing.workload["baseline"]
    if baseline not in own:
        return None
    best, base = own[workload].best(), own[baseline].best()
    return {
        "kernel": pairing.kernel,
        "workload": workload,
        "baseline": baseline,
        "time_ratio": best["seconds"] / base["seconds"] if best and base else None,
    }


def build_report(
    pairings: Sequence[Pairing], entries: Entries, probes: Sequence[Probe], about: dict[str, Any]
) -> Report:
    workloads = {pairing.workload["name"]: pairing.workload for pairing in pairings}
    figures = [
        summarise(name, by_workload[workload], probes)
        for workload in workloads
        for name, by_workload in sorted(entries.items(), key=lambda item: is_peer(item[0]))
        if workload in by_workload
    ]
    devices = dict.fromkeys(filter(None, map(device_name, figures)))
    ratios = [ratio_of(pairing, entries) for pairing in pairings if pairing.peers]
    distinct = {(each.kernel, each.workload["name"]): each for each in pairings}.values()
    return {
        "kind": KIND,
        "format": FORMAT,
        **about,
        "absent_peers": {k: v for each in pairings for k, v in each.absent_peers.items()},
        "workloads": list(workloads.values()),
        "probes": list(probes),
        "ceilings": [ceiling_of(device, probes) for device in devices],
        "figures": figures,
        "ratios": ratios,
        "means": means_of(ratios),
        "costs": [cost for pairing in distinct if (cost := cost_of(pairing, entries))],
    }


class BadReportError(Exception):
    pass


def require(record: object, place: str, **types: type | tuple[type, ...]) -> None:
    for key, wanted in types.items():
        if not isinstance(record, dict) or not isinstance(record.get(key, ...), wanted):
            raise ValueError(f"{place}{key} is missing or has the wrong type")


def check_figure(figure: Figure, place: str) -> None:
    require(figure, place, contender=str, peer=bool, workload=str, status=str)
    if figure["status"] != "ok":
        require(figure, place, message=str)
        return
    number = (int, float)
    require(figure, place, seconds=number, spread=number, tflops=number, kv_gbps=number, bound=str)
    require(figure, place, out_error=(*number, type(None)), ceiling_share=(*number, type(None)))
    if not (0 < figure["seconds"] < math.inf and 0 <= figure["spread"] < math.inf):
        raise ValueError(f"{place}seconds or spread is out of range")


def check_report(report: Any) -> None:
    if not isinstance(report, dict) or report.get("kind") != KIND:
        raise ValueError(f"its kind is not {KIND}, as that of compare.py's --json is")
    if report.get("format") != FORMAT:
        raise ValueError(f"its format is {report.get('format')}, and this version reads {FORMAT}")
    require(report, "", workloads=list, ceilings=list, figures=list, ratios=list)
    for index, workload in enumerate(report["workloads"]):
        require(workload, f"workloads[{index}].", name=str, flops=(int, float), kv_bytes=int)
    optional = (int, float, type(None))
    for index, each in enumerate(report["ceilings"]):
        require(each, f"ceilings[{index}].", device=str, matrix_tflops=optional, read_gbps=optional)
    names = {workload["name"] for workload in report["workloads"]}
    for index, figure in enumerate(report["figures"]):
        check_figure(figure, f"figures[{index}].")
        if figure["workload"] not in names:
            raise ValueError(f"figures[{index}].workload is not among the workloads")


def check_ratios(report: Report) -> None:
    timed = {(figure["contender"], figure["workload"]) for figure in report["figures"]}
    for index, ratio in enumerate(report["ratios"]):
        place = f"ratios[{index}]."
        require(ratio, place, kernel=str, workload=str, peer=(str, type(None)))
        require(ratio, place, speedup=(int, float, type(None)))
        if (ratio["kernel"], ratio["workload"]) not in timed or (ratio["speedup"] or 0) < 0:
            raise ValueError(f"{place}kernel has no figure, or the speedup is negative")


def load_report(path: Path, *, needs_ratios: bool = False) -> Report:
    try:
        report = json.loads(path.read_text(encoding="utf-8"))
        check_report(report)
        if needs_ratios:
            check_ratios(report)
    except OSError as error:
        raise BadReportError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise BadReportError(f"{path}: {error}") from error
    return dict(report)


def write_whole(path: Path, text: str) -> None:
    """An earlier file survives a failure. Devices and pipes are written in place."""
    if path.exists() and not path.is_file():
        path.write_text(text, encoding="utf-8")
        return
    target = path.resolve()
    temporary = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        temporary.write_text(text, encoding="utf-8")
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
