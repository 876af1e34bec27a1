"""Only what both runs' sources show is a difference."""

import pytest
from support import Claude, Codex, one
from support.launched import launched, spool

from heeded.agents.environment import UserEnvironment
from heeded.ingest.exchange.importer import import_paths
from heeded.reports.runs.comparison import compare_runs, compare_stages
from heeded.store import outcomes, queries, rows
from heeded.store.database import open_store


def compared(store, *tasks):
    """The runs of the sessions `a` and `b`."""
    store.scan()
    runs = sorted(queries.iter_runs(store, queries.HistoryFilters()), key=lambda run: run.session)
    for run, task in zip(runs, tasks, strict=False):
        outcomes.assign_run_task(store, run.id, task)
    return compare_runs(store, *(run.id for run in runs))


def test_the_first_difference_between_two_agents(heeded):
    heeded.add(Claude("a").offer("pdf").use("pdf"), Codex("b").offer("pdf").use("pdf", 3))
    ids = [run["id"] for run in sorted(heeded.runs(), key=lambda run: run["session"])]
    heeded("outcome", "task", "invoices", *ids)
    answer = heeded.json("compare", *ids)
    assert (answer["verdict"], answer["same_task"], answer["first_difference"]) == ("comparable", True, "execution")
    assert one(answer["stages"], verdict="different")["note"] == "scripts/run.py: ok against exit 3"
    assert "They first differ at execution." in heeded("compare", *ids).stdout


def test_the_same_task_needs_a_key_on_both(heeded, store):
    heeded.add(Claude("a").use("pdf"), Claude("b").use("pdf"))
    answers = [compared(store, *tasks) for tasks in ((), ("x",), ("x", "y"), ("x", "x"))]
    assert [(answer.same_task, answer.verdict) for answer in answers] == [
        (None, "partly_comparable"),
        (None, "partly_comparable"),
        (False, "not_comparable"),
        (True, "comparable"),
    ]


def test_different_add_ons_have_no_first_difference(heeded, store):
    heeded.add(Claude("a").use("pdf"), Claude("b").use("maps", 1))
    answer = compared(store, "x", "x")
    assert (answer.verdict, answer.first_difference) == ("not_comparable", None)


def test_another_version_differs_at_its_instructions(heeded, store):
    heeded.add(Claude("a").use("pdf"), Claude("b").use("pdf", body="Other steps."))
    answer = compared(store, "x", "x")
    assert (answer.verdict, answer.first_difference) == ("partly_comparable", "instructions")


def test_what_one_source_cannot_show_is_masked(heeded, store):
    heeded.add(Claude("a").offer("pdf").use("pdf"))
    spool(heeded, Claude("b").offer("pdf").use("pdf"))
    answer = compared(store, "x", "x")
    assert (answer.verdict, answer.first_difference) == ("partly_comparable", None)
    assert (answer.stages[1].stage, answer.stages[1].verdict) == ("offer", "masked")


def test_another_clock_masks_absolute_time_alone(heeded, store):
    heeded.add(Claude("a").use("pdf"), Claude("b", day="2026-03-03").use("pdf", 2))
    near = compared(store, "x", "x")
    run = queries.get_run(store, near.right.id)
    run.host = "elsewhere"
    store._db.execute("UPDATE runs SET record = ? WHERE id = ?", (rows.encode_record(run), run.id))
    far = compared(store)
    assert (near.seconds_apart, far.seconds_apart, far.clocks) == (86_400, None, "unsynchronised")
    assert (far.verdict, far.first_difference, far.stages, far.right.seconds) == (
        "comparable",
        "execution",
        near.stages,
        6,
    )


def test_one_verifier_with_two_results_is_a_difference(heeded, store):
    for name, result in (("a", "passed"), ("b", "failed")):
        launched(heeded, Claude(name).use("pdf"), name)
        outcomes.add_outcome(store, outcomes.build_outcome_from_token(name, result, task="x"))
    answer = compared(store)
    assert (answer.same_task, answer.first_difference) == (True, "outcome")


@pytest.mark.parametrize("source", ["stdout*.jsonl", "hooks.jsonl", "otlp"])
def test_no_recorded_run_differs_from_itself_in_another_source(heeded, recordings, source):
    def runs_from(pattern):
        with open_store(heeded.folder / pattern.replace("*", "")) as store:
            for agent in recordings.iterdir():
                import_paths(
                    store, UserEnvironment(heeded.home, heeded.project), [*agent.glob(f"*/{pattern}")], agent.name
                )
            return {run.id: run for run in queries.iter_runs(store, queries.HistoryFilters())}

    told, retold = runs_from("home"), runs_from(source)
    pairs = [(told[name], retold[name]) for name in told.keys() & retold.keys()]
    stages = [(a.session, each) for a, b in pairs for each in compare_stages(a, [], b, [])]
    assert len(pairs) > 60
    assert [pair for pair in stages if pair[1].verdict == "different"] == []
    assert sum(each.verdict == "same" for _, each in stages) > 4 * len(pairs)


@pytest.mark.parametrize("exit_code", [0, 3])
def test_a_script_with_no_result_on_record_is_neither_the_same_nor_different(heeded, store, exit_code):
    heeded.add(Claude("a").use("pdf", exit_code), Claude("b").use("pdf"))
    run = queries.get_run(store, compared(store, "x", "x").right.id)
    run.resources[-1].grade, run.resources[-1].exit_code = "inferred", None
    store._db.execute("UPDATE runs SET record = ? WHERE id = ?", (rows.encode_record(run), run.id))
    answer = compared(store)
    assert (answer.verdict, answer.first_difference, answer.stages[5].verdict) == ("partly_comparable", None, "masked")
