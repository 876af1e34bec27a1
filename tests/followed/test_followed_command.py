"""`heeded followed`, and its rates in the report and in `why`."""

import sqlite3
from contextlib import closing

from support import Claude, Codex, opencode
from support.skills import skill_text
from support.studies import write_files

from heeded.agents.environment import UserEnvironment
from heeded.ingest.scan import scan
from heeded.reports.addons.lookup import gather_addon_evidence
from heeded.reports.addons.page import build_addon_pages
from heeded.reports.addons.why import explain_addons_by_name
from heeded.store.database import open_store
from heeded.store.queries import HistoryFilters

OLD = "Fill in the form. Keep it short."
NEW = f"{OLD}\n\nNever run `git push`."
RULES = '[[rule]]\nid = "script"\nmust = "run scripts/run.py"\n'


def install(heeded, rules=None):
    folder = heeded.home / ".claude/skills/pdf"
    write_files(folder, {"SKILL.md": skill_text("pdf", NEW), "SKILL.rules.toml": rules})
    return folder / "SKILL.rules.toml"


def counts(record):
    return [record[name] for name in ("kept", "broken", "not_applicable", "unobservable")]


def test_from_a_draft_to_rates_by_version(heeded):
    file = install(heeded, "# Mine.\n" + RULES)
    old = Claude("old", day="2026-03-01").prompt().load("pdf", OLD).script("pdf").shell("git push").reply()
    new = Claude("new").prompt().load("pdf", NEW).script("pdf").shell("git push origin hush-hush").reply()
    paths = heeded.add(old, new, Codex().use("pdf", body=NEW), Claude("other").use("charts"), new.fork("copy"))
    file.write_text(file.read_text() + heeded("followed", "pdf", "--suggest").stdout)

    drafted = heeded.json("followed", "pdf")
    assert (drafted["drafts"], counts(drafted["followed"])) == (["never-run-git-push"], [2, 1, 0, 0])
    assert (drafted["grade"], drafted["lines"][-1]["grade"]) == ("inferred", "inferred")

    heeded("followed", "pdf", "--accept", "never-run-git-push")
    assert file.read_text().startswith("# Mine.\n")
    answer = heeded.json("followed", "pdf")
    assert (counts(answer["followed"]), answer["grade"]) == ([2, 1, 0, 0], "derived")
    assert list(map(counts, answer["rules"][1]["versions"].values())) == [[0, 1, 1, 0], [0, 0, 1, 0]]
    assert "Keep it short." in [each["text"] for each in answer["unchecked"]]
    checks = (unit["checks"]["never-run-git-push"] for unit in answer["units"])
    [at] = [check["evidence"] for check in checks if check["verdict"] == "broken"]
    assert at["source"] in map(str, (paths[1], paths[4])) and "hush-hush" in str(new.rows[at["line"] - 1])

    shown = heeded("followed", "pdf", "--all").stdout
    assert "in 2 of 3 sessions" in shown and f".jsonl:{at['line']}" in shown and "Keep it short." in shown
    assert "2/3" in heeded().stdout and "2 of 3 runs  " in heeded("why", "pdf").stdout
    assert not any(b"hush-hush" in path.read_bytes() for path in heeded.data.rglob("*") if path.is_file())


def test_only_changed_sessions_are_read_again_and_results_go_with_their_session(heeded):
    file = install(heeded, RULES)
    first, second = Claude("first").use("pdf"), Claude("second").use("pdf")
    gone, _ = heeded.add(first, second)
    assert counts(heeded.report()["addons"][0]["followed"]) == [2, 0, 0, 0]
    gone.unlink()
    heeded.add(second.prompt().load("pdf").reply())
    answer = heeded.json("followed", "pdf")
    assert (answer["sessions_read"], counts(answer["followed"])) == (1, [2, 1, 0, 0])

    file.write_text(RULES.replace("run.py", "*.py"))
    assert heeded.json("followed", "pdf")["rules"][0]["reasons"] == {"no_transcript": 1}
    heeded("forget", "second", "--yes")
    with closing(sqlite3.connect(heeded.data / "store.sqlite")) as db:
        assert db.execute("SELECT session FROM checks").fetchall() == [("first",)]


def test_every_turn_under_an_instruction_file(heeded, agent):
    name = "CLAUDE.md" if agent is Claude else "AGENTS.md"
    rules = '[[rule]]\nid = "lint"\nmust = "run ruff"\nafter = "write src/**"\n'
    write_files(heeded.project, {name: "Lint it.", name.replace(".md", ".rules.toml"): rules})
    told = agent(cwd=str(heeded.project)).instructions("Lint it.")
    for command in ("touch src/a.py; ruff check", "touch src/a.py", "ls", "touch src/b.py"):
        told.prompt().shell(command).reply()
    path, _ = heeded.add(told, agent("elsewhere").instructions("Other words.").prompt().shell("touch src/a").reply())
    lines = told.lines()
    path.write_bytes(b"".join([*lines[:-1], b"{torn\n", lines[-1]]))
    answer = heeded.json("followed", name)
    turns = {unit["turn"]: unit["checks"]["lint"]["verdict"] for unit in answer["units"]}
    assert turns == {1: "kept", 2: "broken", 3: "not_applicable", 4: "unobservable"}
    assert "heeded followed atlas/" in answer["warnings"][0]


def test_an_instruction_file_can_ask_for_a_skill_that_is_loaded_by_a_command(heeded):
    write_files(heeded.project, {"pdf.rules.toml": '[[rule]]\nid = "pdf"\nmust = "load pdf"\n'})
    heeded.add(Codex().instructions("Use the pdf skill.").use("pdf").prompt().reply())
    answer = heeded.json("followed", "AGENTS.md", "--rules", "pdf.rules.toml")
    assert counts(answer["followed"]) == [2, 0, 0, 0]


def test_without_rules_it_is_unknown_and_a_bad_file_spares_the_report(heeded):
    file = install(heeded)
    file.with_name("SKILL.md").write_text(skill_text("pdf", OLD))
    heeded.add(Claude().use("pdf"))
    assert heeded.json("followed", "pdf")["followed"] is None
    file.write_text(RULES.replace("run scripts", "start scripts"))
    assert f"{file}, line 3" in heeded("followed", "pdf", status=2).stderr
    assert "SKILL.rules.toml, line 3" in heeded().stdout


def test_sessions_in_a_database(heeded):
    write_files(heeded.folder, {"rules.toml": RULES.replace("run.py", "plot.py")})
    database = opencode.Database(heeded.home / ".local/share/opencode/opencode.db")
    database.turn(database.session("ses_a"), opencode.skill(), opencode.tool("bash", {"command": "ls"}, output=""))
    plot = {"command": f"python3 {opencode.SKILLS}/charts/scripts/plot.py"}
    ran = opencode.tool("bash", plot, output="", metadata={"exit": 0})
    database.turn(database.session("ses_b"), opencode.skill(), ran)
    database.turn(database.session("ses_c"), ran)
    database.close()
    units = heeded.json("followed", "charts", "--rules", str(heeded.folder / "rules.toml"))["units"]
    verdicts = {unit["session"]: unit["checks"]["script"]["verdict"] for unit in units}
    assert verdicts == {"ses_a": "broken", "ses_b": "kept", "ses_c": "not_applicable"}


def test_an_addons_page_has_the_rate_of_why_from_one_reading(heeded):
    file, environment = install(heeded, RULES), UserEnvironment(heeded.home, heeded.project)
    heeded.add(Claude("kept").use("pdf"), Claude("broken").prompt().load("pdf").reply())
    with open_store(heeded.data) as store:
        scan(store, environment)
        known = gather_addon_evidence(store, environment, HistoryFilters())
        [page] = build_addon_pages(store, environment, known, "pdf").kinds
        assert (page.rules.sessions_read, page.addon.followed.kept, page.addon.followed.broken) == (2, 1, 1)
        assert page.addon == explain_addons_by_name(store, environment, HistoryFilters(), "pdf")[0]
        file.write_text("[[rule")
        [page] = build_addon_pages(store, environment, known, "pdf").kinds
        assert not page.rules.lines and str(file) in page.addon.followed.fault
