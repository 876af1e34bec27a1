"""Compare what heeded found in a recording with its `expected.json`, which may leave out any field."""

from collections import Counter

from support.records import Record

_RUN_FIELDS = ("kind", "trigger", "actor", "loaded", "status", "broke_at")


def required_runs(expected: Record, runs: list[Record]) -> list[Record]:
    """List the expected runs. An optional one counts only if heeded reported its add-on."""
    return [run for run in expected["runs"] if not run.get("optional") or run["addon"] in _addons(runs)]


def find_mismatches(expected: Record, runs: list[Record], sessions: list[Record]) -> list[str]:
    """Describe each difference in one line."""
    required = required_runs(expected, runs)
    checks = [("add-ons", _addons(runs), _addons(required))]
    if _addons(runs) == _addons(required):
        for run, wanted in zip(_by_addon(runs), _by_addon(required), strict=True):
            checks += [(f"{run['addon']} {name}", *values) for name, *values in _run_checks(run, wanted)]
    checks += [(name, total, expected[name]) for name, total in _totals(runs, sessions).items() if name in expected]
    offered = {name for session in sessions for name in session["offered"] or ()}
    checks += [
        ("skills not offered", set(expected.get("offered", ())) - offered, set()),
        ("distinct run ids", len({run["id"] for run in runs}), len(runs)),
        ("unlisted sessions", {run["session"] for run in runs} - {session["id"] for session in sessions}, set()),
    ]
    return [f"{name}: found {found!r}, expected {wanted!r}" for name, found, wanted in checks if found != wanted]


def _addons(runs):
    return sorted(run["addon"] for run in runs)


def _by_addon(runs):
    return sorted(runs, key=lambda run: run["addon"])


def _run_checks(run, wanted):
    yield from ((name, run[name], wanted[name]) for name in _RUN_FIELDS if name in wanted)
    if "resources" in wanted:
        yield "resources", Counter(map(_use, run["resources"])), Counter(map(_use, wanted["resources"]))
    warnings = [finding for finding in run["findings"] if finding["severity"] != "info"]
    if wanted["status"] == "ok":
        yield "warnings", [finding["code"] for finding in warnings], []
    if wanted["status"] == "failed":
        yield "cites a source", any(place["source"] for finding in warnings for place in finding["evidence"]), True


def _use(resource):
    """Only a script that ended has an exit code, and some agents leave out a zero."""
    has_ended = resource["action"] == "executed" and resource["status"] in ("ok", "failed")
    return resource["path"], resource["action"], resource["status"], has_ended and (resource.get("exit_code") or 0)


def _totals(runs, sessions):
    tokens = Counter()
    for session in sessions:
        tokens.update({kind: count or 0 for kind, count in (session["tokens"] or {}).items()})
    return {
        "agent": "+".join(sorted({record["agent"] for record in (*runs, *sessions)})),
        "sessions": len(sessions),
        "ending": "+".join(sorted({session["ending"] for session in sessions})),
        "input_tokens": tokens["input"] + tokens["cache_read"] + tokens["cache_write"],
        "cache_read_tokens": tokens["cache_read"],
        "output_tokens": tokens["output"],
    }
