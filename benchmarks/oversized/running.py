"""Playing the cases, and the table of what came of them."""

import argparse
import tempfile
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from oversized import addons, commands, history, numbers, servers, studies  # noqa: F401  They hold the cases.
from oversized.bench import CASES, Bench, Cap, Case, Fault
from oversized.page import stated_limits


class Result(NamedTuple):
    case: Case
    fault: str | None
    seconds: float
    megabytes: float
    said: list[str]


def play(case: Case, cap: Cap) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        bench, fault = Bench(Path(folder), stated_limits()[case.limit].values, cap), None
        try:
            case.play(bench)
        except (Fault, OSError, HTTPException, ValueError, LookupError) as error:
            fault = " ".join((str(error) if isinstance(error, Fault) else repr(error)).split())
    return Result(case, fault, bench.seconds, bench.megabytes, bench.said)


def report(results: Sequence[Result]) -> int:
    """Prints a Markdown table by area, and returns the exit status."""
    limits = stated_limits()
    print("| Area | Limits tried | Cases | As documented | Slowest | Most memory |\n|---|---|---|---|---|---|")
    for area in dict.fromkeys(limit.area for limit in limits.values()):
        if own := [result for result in results if limits[result.case.limit].area == area]:
            tried = f"{len({result.case.limit for result in own})} of {sum(o.area == area for o in limits.values())}"
            costs = f"{max(one.seconds for one in own):.1f} s | {max(one.megabytes for one in own):,.0f} MB"
            print(f"| {area} | {tried} | {len(own)} | {sum(not one.fault for one in own)} | {costs} |")
    faults = [result for result in results if result.fault]
    for result in faults:
        print(f"\n**Fault.** {result.case.limit}, fed {result.case.fed}: {result.fault}")
    return int(bool(faults))


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description="Feed heeded an input past each limit of docs/reference/limits.md.")
    parser.add_argument("words", nargs="*", help="only the cases whose area, limit or input holds one of these")
    parser.add_argument("--each", action="store_true", help="print each case, with the end of what heeded said")
    options, limits, results = parser.parse_args(arguments), stated_limits(), []
    for case in CASES:
        about = f"{limits[case.limit].area}: {case.limit}, fed {case.fed}"
        if any(word in about for word in options.words or [""]):
            results.append(result := play(case, Cap()))
            if options.each:
                said = " ".join("".join(result.said[-1:]).split())[-200:]
                print(f"{about}: {result.seconds:.1f} s, {result.megabytes:.0f} MB\n    {said}", flush=True)
    if not results:
        parser.error("No case has those words. Leave them out to run all.")
    return report(results)
