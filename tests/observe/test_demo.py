"""The embedded demo."""

from support import Claude, one


def test_the_demo_can_be_explored_and_leaves_no_history(heeded):
    assert heeded.json("demo", "report")["attention"]
    run = next(run for run in heeded.json("demo", "runs") if run["status"] == "failed")
    assert heeded.json("demo", "show", run["id"])["timeline"]
    assert one(heeded.json("demo", "why", run["addon"]), kind=run["kind"])["broke"]
    assert heeded.sessions() == []


def test_an_error_in_the_demo_leads_on_within_the_demo(heeded):
    step = heeded("demo", "why", "checksm", status=2).stderr.partition("Try: heeded ")[2]
    assert step.split() == ["demo", "why", "checksum"]


def test_the_demo_stands_in_only_for_an_empty_history(heeded):
    assert heeded.report("--or-demo")["sessions"] == len(heeded.json("demo", "sessions")) > 1
    heeded.add(Claude().use("payroll"))
    assert one(heeded.report("--or-demo")["addons"])["name"] == "payroll"
    assert "payroll" not in heeded("demo").stdout
