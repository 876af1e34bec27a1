"""Slash commands that the user typed, and inline commands that fail while a skill loads."""

import pytest
from support import Claude, codes, one

FAILED = 'Shell command failed for pattern "!`make notes`": [stderr]\nUnknown s: Permission to use it has been denied'
REFUSED = 'Shell command permission check failed for pattern "!`make notes`": This command requires approval'


def expand(session, name, text, arguments=""):
    return session.command(name, arguments).user([{"type": "text", "text": text}], isMeta=True)


def test_a_custom_command_is_a_run_whose_version_leaves_out_its_arguments(heeded):
    session = expand(Claude(), "shop:count", "Count the nails.", "nails").reply()
    heeded.add(expand(session, "shop:count", "Count the bolts.", "bolts").reply())
    runs = heeded.runs()
    told = {tuple(run[key] for key in ("kind", "addon", "trigger", "loaded", "status", "loaded_chars")) for run in runs}
    assert told == {("skill", "shop:count", "user", True, "ok", 16)}
    assert (len(runs), len({run["version"] for run in runs}), one(heeded.sessions())["commands"]) == (2, 1, [])


def test_the_agents_own_commands_are_no_runs_but_a_users_review_is(heeded):
    session = Claude().command("clear").user("<local-command-caveat>Ignore it.</local-command-caveat>", isMeta=True)
    session.command("model").user("<local-command-stdout>Set.</local-command-stdout>")
    expand(session, "init", "Write the notes.").reply()
    expand(session, "mcp__books__audit", "Audit the books.").reply()
    expand(session, "review", "You are an expert code reviewer. Follow these steps: look.").reply()
    heeded.add(expand(session, "review", "Review it our way.").reply())
    assert [(run["addon"], run["turn"]) for run in heeded.runs()] == [("review", 4)]


@pytest.mark.parametrize(("error", "advice"), [(FAILED, "mend that command"), (REFUSED, "allowed-tools")])
def test_a_failed_inline_command_is_named_whoever_asked(heeded, error, advice):
    typed = Claude("typed").command("notes")
    typed.row("system", subtype="local_command", content=f"<local-command-stderr>{error}</local-command-stderr>")
    heeded.add(typed, Claude("chosen").prompt().call("Skill", skill="notes").result(error, True).reply())
    runs = heeded.runs()
    assert {run["session"]: run["trigger"] for run in runs} == {"typed": "user", "chosen": "model"}
    for run in runs:
        assert (run["broke_at"], codes(run["findings"])) == ("activation", ["inline_command_failed"])
        assert advice in run["findings"][0]["next"]
    assert "permissions" not in heeded("show", runs[0]["id"]).stdout
