#!/usr/bin/env python3
"""Compare two result files of compare.py, and flag omniattn's regressions.

Exits with 1 if a kernel became slower by more than the spread, became much less accurate, or lost
its result; and with 2 if the files cannot be compared.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

from results import BadReportError, Figure, Report, device_name, load_report
from tables import cell, print_table

# Another order of sums moves an error by far less.
ERROR_FACTOR = 2


@dataclass
class Change:
    old: Figure | None
    new: Figure | None
    verdict: str
    is_regression: bool = False
    ratio: float | None = None
    allowed: float | None = None


def judge_times(old: Figure, new: Figure, tolerance: float) -> Change:
    ratio = new["seconds"] / old["seconds"]
    allowed = max(old["spread"], new["spread"], tolerance)
    faults = ["slower"] if ratio > 1 + allowed else []
    if old["out_error"] and (new["out_error"] or 0) > ERROR_FACTOR * old["out_error"]:
        faults.append(f"error {old['out_error']:.1e} to {new['out_error']:.1e}")
    verdict = ", ".join(faults) or ("faster" if 1 / ratio > 1 + allowed else "within the spread")
    return Change(old, new, verdict, bool(faults), ratio, allowed)


def judge(old: Figure | None, new: Figure | None, tolerance: float) -> Change:
    if not old or not new:
        return Change(old, new, f"only in the {'old' if old else 'new'} file")
    if new["status"] != "ok":
        is_new_fault = old["status"] == "ok" or old["status"] != new["status"] == "wrong"
        return Change(
            old, new, " ".join(f"{new['status']}: {new['message']}".split()), is_new_fault
        )
    if old["status"] != "ok":
        return Change(old, new, f"was {old['status']}")
    return judge_times(old, new, tolerance)


def check_comparable(old: Report, new: Report) -> None:
    if old.get("mask") != new.get("mask"):
        raise BadReportError(f"the masks differ: {old.get('mask')} and {new.get('mask')}")
    earlier = {workload["name"]: workload for workload in old["workloads"]}
    for workload in new["workloads"]:
        for key in ("flops", "kv_bytes"):
            if earlier.get(workload["name"], workload)[key] != workload[key]:
                raise BadReportError(f"{workload['name']} has other {key} in each file")


def find_changes(old: Report, new: Report, tolerance: float) -> list[Change]:
    check_comparable(old, new)
    before, after = (
        {(figure["workload"], figure["contender"]): figure for figure in report["figures"]}
        for report in (old, new)
    )
    if all(before[key]["peer"] for key in before.keys() & after.keys()):
        raise BadReportError("the files have no kernel and workload in common")
    changes = [judge(before.get(key), after.get(key), tolerance) for key in before | after]
    for change in changes:
        # A peer's change shows that of the machine, and is not ours.
        change.is_regression = change.is_regression and not (change.new and change.new["peer"])
    return changes


def change_row(change: Change) -> list[str]:
    figure = change.new or change.old
    assert figure
    times = [cell((each or {}).get("seconds"), ".1f", 1e-6) for each in (change.old, change.new)]
    growth = cell(change.ratio and change.ratio - 1, "+.1%")
    verdict = f"REGRESSION: {change.verdict}" if change.is_regression else change.verdict
    names = [figure["workload"], figure["contender"]]
    return [*names, *times, growth, cell(change.allowed, ".1%"), verdict]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument(
        "--tolerance",
        type=float,
        default=0.02,
        metavar="SHARE",
        help="a slowdown to accept even where the spread is smaller; 0.02 by default",
    )
    options = parser.parse_args()
    if not 0 <= options.tolerance < 1:
        parser.error(f"--tolerance is {options.tolerance}, and must be from 0 up to 1")
    try:
        reports = [load_report(options.old), load_report(options.new)]
        changes = find_changes(reports[0], reports[1], options.tolerance)
    except BadReportError as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    old, new = ({device_name(each) for each in report["figures"]} - {""} for report in reports)
    if old != new:
        print(f"note: the devices differ: {sorted(old)} and {sorted(new)}", file=sys.stderr)
    count = sum(change.is_regression for change in changes)
    print(f"regressions: {count} of {len(changes)} figures")
    heading = ["workload", "contender", "old us", "new us", "change", "allowed", ""]
    print_table(heading, map(change_row, changes))
    return int(count > 0)


if __name__ == "__main__":
    sys.exit(main())
