"""`heeded missed`."""

import os
import pty
import subprocess

from support import Claude
from support.command import EXECUTABLE

from heeded.agents.environment import UserEnvironment
from heeded.ingest.scan import scan
from heeded.reports.missed import find_missed_turns
from heeded.store.database import open_store
from heeded.store.queries import HistoryFilters
from heeded.study.kinds.trigger.cases import read_cases

LOADED = "Draw a bar chart of the monthly revenue"
ALIKE = "Could you draw a chart of weekly revenue?"
OTHER = "Rename the billing module and mend its imports"
SECRET = "sk-" + "a1b2c3d4" * 4


def answer(heeded, **filters):
    environment = UserEnvironment(heeded.home, heeded.project)
    with open_store(heeded.data) as store:
        scan(store, environment)
        return find_missed_turns(store, environment, HistoryFilters(**filters), "charts")


def found(heeded, **filters):
    return {(m.session, m.turn): [r.code for r in m.reasons] for m in answer(heeded, **filters).misses}


def loading(agent=Claude):
    return agent("loading").offer("charts").prompt(LOADED).load("charts").reply()


def test_both_signs_are_found_and_nothing_else(heeded, agent):
    def offered(name):
        return agent(name).offer("charts", "maps")

    heeded.add(
        loading(agent).prompt(ALIKE).reply(),
        offered("alike").prompt(OTHER).reply().prompt(ALIKE).reply(),
        offered("typed").prompt("Picture our churn").interrupt().typed("charts").reply(),
        offered("typed-later").prompt(OTHER).reply().prompt("Thanks, looks good").reply().typed("charts").reply(),
        offered("chosen-later").prompt(OTHER).reply().prompt("Go on").load("charts").reply(),
        offered("two-words").prompt("Add a monthly timer for the progress bar cleanup").reply(),
        offered("small-talk").prompt("Go on").reply(),
        offered("error").prompt(ALIKE).provider_error(),
        offered("unfinished").prompt(ALIKE),
        offered("another-typed").typed("maps", ALIKE).reply(),
        agent("not-offered").offer("maps").prompt(ALIKE).reply(),
        agent("offered-later").offer("maps").prompt(ALIKE).reply().prompt(OTHER).offer("charts").reply(),
    )
    assert found(heeded) == {("typed", 1): ["typed_next"], ("alike", 2): ["resembles"]}


def test_a_fork_repeats_no_miss_and_keeps_what_was_loaded(heeded):
    missing, loaded = Claude("missing").offer("charts").prompt(ALIKE).reply(), loading()
    forks = missing.fork("one").prompt(OTHER).reply(), loaded.fork("two").prompt(ALIKE).reply()
    heeded.add(missing, loaded, *forks)
    assert list(found(heeded)) == [("missing", 1)]


def test_filters_narrow_the_turns_and_not_what_they_are_compared_with(heeded):
    heeded.add(loading(), *(Claude(n, cwd=f"/src/{n}").offer("charts").prompt(ALIKE).reply() for n in ("one", "two")))
    assert list(found(heeded, project="two")) == [("two", 1)]


def test_what_cannot_be_read_is_unknown(heeded):
    (path,) = heeded.add(Claude("typed").offer("charts").prompt(ALIKE).interrupt().typed("charts").reply())
    assert answer(heeded).is_judged
    path.unlink()
    gone = answer(heeded)
    assert (gone.unread, gone.misses[0].prompt, gone.is_judged) == (1, None, False)
    assert "resemblance is unknown" in gone.notes[-1]


def test_only_the_picked_are_saved_redacted_and_once(heeded):
    private = f'{ALIKE}\nFrom "{heeded.home}/sales.csv" \x1b[2J {SECRET}'
    prompts = {"private": private, "plain": ALIKE, "long": f"{ALIKE} " * 200}
    heeded.add(loading(), *(Claude(name).offer("charts").prompt(text).reply() for name, text in prompts.items()))
    file = heeded.project / "trigger-cases.toml"
    ids = {miss.session: miss.id for miss in answer(heeded).misses}

    unchosen = heeded("missed", "charts", "--save", status=2)
    assert "--pick" in unchosen.stderr
    assert all(words in unchosen.stdout for words in ("[inferred]", "[redacted]", "too long to save"))
    assert not any(words in unchosen.stdout for words in (SECRET, "\x1b"))
    assert "too long" in heeded("missed", "charts", "--save", "--pick", ids["long"], status=2).stderr
    assert not file.exists()

    assert heeded.json("missed", "charts", "--save", "--pick", ids["private"])["saved"] == 1
    (case,) = read_cases(file, "charts").cases
    assert (case.prompt, case.expect) == (f'{ALIKE}\nFrom "~/sales.csv" \x1b[2J [redacted]', "should")

    keyboard, device = pty.openpty()
    os.write(keyboard, b"all\n")
    argv = [EXECUTABLE, "missed", "charts", "--save"]
    done = subprocess.run(argv, env=heeded.env, cwd=heeded.project, stdin=device, stdout=device, timeout=120)
    os.close(keyboard)
    os.close(device)
    assert done.returncode == 0
    assert [each.prompt for each in read_cases(file, "charts").cases] == [case.prompt, ALIKE]


def test_a_miss_says_when_the_model_had_less_than_the_description(heeded):
    forms = {"cut": "It draws charts and gra…", "bare": ""}
    heeded.add(loading(), *(Claude(n).offer(described={"charts": d}).prompt(ALIKE).reply() for n, d in forms.items()))
    shown = heeded("missed", "charts").stdout
    assert "its description was cut" in shown and "offered by name only" in shown
