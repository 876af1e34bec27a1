"""The line-by-line answer: its JSON, its margin, its gate, its edits, and where broken lines appear."""

import json
import os
import random
import re
import shlex
import tomllib

import pytest
from click.testing import CliRunner
from support import Claude, Codex
from support.rule_histories import RuleHistory

import heeded
from heeded.addons.rule_files import RuleDraft, load_rules, replace_rules
from heeded.cli import main
from heeded.mcp.tools import HeededTools
from heeded.reports.addons.lookup import gather_addon_evidence
from heeded.reports.addons.page import build_addon_pages
from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.stats.rates import compute_clustered_interval, compute_wilson_interval
from heeded.store.queries import HistoryFilters
from heeded.web.rendering import RenderContext, render_template

FILLER = "\n".join(f"- Write clear prose about topic {number}." for number in range(6))
TEXT = f"""# Shop

- Never run `git stash`.
- Never run `terraform destroy`. Never run `git rebase`.
- Never edit `vendor/lib.js`.

## Style <b>bold</b>

{FILLER}
"""
SECRET = "ghp_" + "a1B2" * 9


class Shop(RuleHistory):
    def ask(self, *arguments, status=0):
        done = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    def json(self, *arguments, status=0):
        return json.loads(self.ask(*arguments, "--json", status=status))

    def line(self, selector, name="CLAUDE.md"):
        return next(line for line in self.json("followed", name)["lines"] if line["selector"] == selector)

    def session(self, name, *commands, day="2026-03-02", text=TEXT):
        told = Claude(name, cwd=str(self.project), day=day).instructions(text)
        for command in commands:
            told.prompt().shell(command).reply()
        return told


def enter(folder, monkeypatch):
    shop = Shop(folder)
    places = {"HOME": shop.home, "HEEDED_DATA": shop.data, "HEEDED_SYSTEM_ROOT": folder / "system"}
    monkeypatch.setattr("os.environ", {"PATH": "/usr/bin:/bin", **{key: str(path) for key, path in places.items()}})
    monkeypatch.chdir(shop.project)
    (shop.project / ".git").mkdir()
    return shop


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """Line 3 is broken in `mixed` and kept in `clean`."""
    shop = enter(tmp_path, monkeypatch)
    shop.write("CLAUDE.md", TEXT, "2026-01-01")
    mixed = shop.session("mixed", "git status", f"git stash push -m {SECRET}", "git log")
    clean = shop.session("clean", "git diff", day="2026-03-03")
    for row in clean.rows:
        row.get("message", {}).update({"model": "other-model"} if row["type"] == "assistant" else {})
    shop.mixed = shop.add(mixed, clean)[0]
    return shop


def test_a_line_counts_sessions_and_one_broken_turn_breaks_its_session(shop):
    answer = shop.json("followed", "CLAUDE.md")
    stash = answer["lines"][0]
    wanted = {"line": 3, "end_line": 3, "state": "broken", "kept": 1, "broken": 1, "broken_in": ["mixed"]}
    assert wanted.items() <= stash.items()
    assert [(rule["origin"], rule["grade"]) for rule in stash["rules"]] == [("text", "inferred")]
    [at] = [each["evidence"] for each in stash["breaks"]]
    assert at["source"] == str(shop.mixed) and "git stash push" in shop.mixed.read_text().split("\n")[at["line"] - 1]
    states = {line["selector"]: line["state"] for line in answer["lines"]}
    assert (states["4.2"], states["5"], states["9"]) == ("kept", "not_applicable", "unchecked")
    by_model = {rate["group"]: (rate["kept"], rate["broken"]) for rate in stash["rates"]["by_model"]}
    assert by_model == {"claude-scripted": (2, 1), "other-model": (1, 0)}
    assert stash["rates"]["since_edit"]["sessions"] == 2


def test_the_margin_folds_and_every_step_that_it_prints_is_a_command(shop):
    shown = shop.ask("followed", "CLAUDE.md")
    assert re.search(r"broken 1/2 +3 +- Never run `git stash`", shown) and re.search(r"never applied +5 ", shown)
    assert "topic 4" not in shown and "6 unchecked orders" in shown and "only describe" in shown
    assert re.search(r"unchecked +13 +- Write clear prose about topic 4", shop.ask("followed", "CLAUDE.md", "--all"))
    steps = [shlex.split(step, comments=True) for step in re.findall(r"heeded (.*)", shown)]
    assert ["fix", "CLAUDE.md", "--enforce", "3"] in steps
    outputs = [shop.ask(*step) for step in steps if step[0] == "followed" and step[2] in ("--line", "--reject")]
    assert "| command: git stash push" in outputs[0] and SECRET not in outputs[0] and len(outputs) == 2
    shop.mixed.unlink()
    assert "git stash push" not in shop.ask("followed", "CLAUDE.md", "--line", "3")


def test_a_call_that_breaks_two_readings_of_a_line_is_shown_once(shop):
    rule = '[[rule]]\nid = "{0}"\nquote = "Never run `git stash`."\nmust_not = "run git {0}"\nreading = "No {0}"\n'
    shop.write("CLAUDE.rules.toml", rule.format("stash") + rule.format("push") + rule.format("gc"))
    shop.add(shop.session("both", "git stash && git push", day="2026-03-05"))
    shown = shop.ask("followed", "CLAUDE.md", "--line", "3", "--session", "both")
    assert shown.count("| command:") == 1 and "(No stash; No push)" in shown


def test_without_a_name_the_worst_comes_first(shop):
    shop.add(Claude("away", cwd="/work/atlas").instructions("Never run `git stash`.").prompt().shell("git log").reply())
    assert [each["label"] for each in shop.json("followed")["addons"]] == ["CLAUDE.md", "atlas/CLAUDE.md"]
    assert re.search(r"CLAUDE.md:3 +1 of 2 +Never run", shop.ask("followed"))
    assert shop.line("1", "atlas/CLAUDE.md")["kept"] == 1
    assert "name one skill" in shop.ask("followed", "--reject", "3", status=2)


def test_a_path_covers_the_agents_that_read_the_file_through_a_link(shop):
    (shop.project / "AGENTS.md").symlink_to("CLAUDE.md")
    shop.add(Codex("linked", cwd=str(shop.project)).instructions(TEXT).prompt().shell("git stash").reply())
    assert sorted(shop.line("3", "./AGENTS.md")["broken_in"]) == ["linked", "mixed"]


def test_both_names_of_a_linked_pair_have_the_same_results_and_rules(tmp_path, monkeypatch):
    shop = enter(tmp_path, monkeypatch)
    shop.write("AGENTS.md", TEXT, "2026-01-01")
    (shop.project / "CLAUDE.md").symlink_to("AGENTS.md")
    shop.add(shop.session("one", "git stash"))
    assert shop.line("3", "AGENTS.md")["broken_in"] == ["one"]
    shop.ask("followed", "CLAUDE.md", "--reject", "3")
    assert shop.line("3", "./AGENTS.md")["rejected"] and shop.line("3")["rejected"]


def test_a_file_that_imports_another_points_to_its_lines(shop):
    shop.write("AGENTS.md", "- Never run `git gc`.\n")
    shop.write("CLAUDE.md", TEXT + "\n@AGENTS.md\n")
    for arguments in (("CLAUDE.md",), ("./CLAUDE.md",), ("CLAUDE.md", "--check", "--session", "clean")):
        assert "heeded followed AGENTS.md" in " ".join(shop.ask("followed", *arguments).split())


def test_a_break_under_a_lead_in_is_reported_once_at_the_line_that_states_the_rule(tmp_path, monkeypatch):
    shop = enter(tmp_path, monkeypatch)
    text = "Read the matching guide before you start:\n\n- `docs/a.md`: releases.\n- `docs/git.md`: commits.\n"
    shop.write("CLAUDE.md", text, "2026-01-01")
    shop.add(shop.session("one", "git commit -m Tidy", text=text))
    [why] = shop.json("why", "CLAUDE.md")
    [finding] = [each for each in why["findings"] if each["code"] == "line_broken"]
    assert finding["message"].startswith('CLAUDE.md:4 "`docs/git.md`') and "other line" not in finding["message"]
    assert shop.line("1")["broken"] == 1 and re.findall(r"--enforce (\d)", shop.ask("followed", "CLAUDE.md")) == ["4"]
    assert "shares the rules of line 3, 4" in shop.ask("fix", "CLAUDE.md", "--enforce", "1", status=2)


def test_a_missed_duty_shows_the_call_that_made_it_due(shop):
    shop.ask("followed", "CLAUDE.md", "--correct", "9", "--must", "run make docs", "--when", "run git diff")
    assert re.search(r"due after this:\s+\| command: git diff", shop.ask("followed", "CLAUDE.md", "--line", "9"))


@pytest.mark.parametrize(("plain", "other"), [("\n", "\r"), ("\n", "\r\n"), ("- ", "-\u00a0")])
def test_other_line_ends_and_spaces_give_the_same_results(tmp_path, monkeypatch, plain, other):
    shop = enter(tmp_path, monkeypatch)
    (shop.project / ".git").rmdir()
    shop.commit("2026-01-01", {"CLAUDE.md": TEXT.replace(plain, other)})
    shop.add(Claude("old", cwd=str(shop.project)).prompt().shell("git rebase main").reply(), version="2.1.100")
    assert [line["selector"] for line in shop.json("followed", "CLAUDE.md")["lines"] if line["broken"]] == ["4.2"]


def test_a_file_that_cannot_be_read_as_it_was_saved_says_why(shop):
    shop.write("CLAUDE.rules.toml", '[rule]\nid = "a"\nmust = "run a"\n')
    assert "`[[rule]]`" in shop.ask("followed", "CLAUDE.md", status=2)
    (shop.project / "CLAUDE.md").write_text(TEXT, "utf-16")
    assert "Save it as UTF-8" in shop.ask("followed", "CLAUDE.md", status=2)


def test_the_gate_fails_on_a_break_and_never_passes_unchecked(shop):
    for arguments, status, result in (
        ((), 1, "broken"),
        (("CLAUDE.md", "--session", "mix"), 1, "broken"),
        (("CLAUDE.md", "--line", "4"), 0, "passed"),
        (("--session", "last"), 0, "passed"),
        (("--since", "2026-03-03"), 0, "passed"),
        (("--since", "2030-01-01"), 2, "unchecked"),
    ):
        assert shop.json("followed", "--check", *arguments, status=status)["check"]["result"] == result
    assert "No session" in shop.ask("followed", "--check", "--session", "absent", status=2)
    shop.add(shop.session("earlier", "git stash", day="2026-02-01", text="Be brief."))
    assert "No rule was in force" in shop.ask("followed", "--check", "--session", "earlier", status=2)
    shop.write("CLAUDE.rules.toml", "[[rule")
    assert "CLAUDE.rules.toml" in shop.ask("followed", "--check", "--session", "clean", status=2)


def test_a_reading_is_rejected_and_corrected_and_other_rules_stay(shop):
    own = '# Mine.\n[[rule]]\nid = "mine"\nquote = "Never edit `vendor/lib.js`."\nmust_not = "write vendor/**"\n'
    file = shop.write("CLAUDE.rules.toml", own)
    shop.ask("followed", "CLAUDE.md", "--reject", "3")
    assert (shop.line("3")["state"], shop.line("3")["rejected"], shop.json("report")["attention"]) == (
        "unchecked",
        True,
        [],
    )
    shop.ask("followed", "CLAUDE.md", "--correct", "3", "--must-not", "run git diff")
    assert (shop.line("3")["broken_in"], shop.line("3")["grade"]) == (["clean"], "derived")
    assert "4.2  Never run `git rebase`" in shop.ask("followed", "CLAUDE.md", "--correct", "4", status=2)
    shop.ask("followed", "CLAUDE.md", "--correct", "4.2")
    saved = file.read_text()
    assert (
        saved.startswith(own)
        and len(load_rules(file)) == 3
        and "git rebase" in str(load_rules(file)[2].stated.must_not)
    )
    for mistake, words in (
        (("--reject", "5"), "your own rule mine"),
        (("--reject", "2"), "No order"),
        (("--correct", "9"), "no reading to write out"),
        (("--correct", "9", "--must", "frob x"), "--must: "),
        (("--must", "run x"), "Add --correct"),
    ):
        assert words in shop.ask("followed", "CLAUDE.md", *mistake, status=2)
    assert file.read_text() == saved


def test_any_rule_is_written_as_it_was_given_and_replaced_alone(tmp_path):
    rng, file = random.Random(18), tmp_path / "CLAUDE.rules.toml"
    wanted = {}
    for _ in range(25):
        name = rng.choice(["line-a", "line-b", "line-c"])
        quote = "".join(rng.choices(['"', "'", "\\", "\n", "\x1b", "\x7f", "é", "#", "[[rule]]", "x"], k=6))
        step = StepDefinition("write *.ts", has=rng.choice([r"\bany\b", r"it's\s"]), exceptions=["write a.ts"])
        wanted[name] = RuleDefinition(id=name, quote=quote, must_not=rng.choice([step, ["run a", step]]))
        replace_rules(file, name, [RuleDraft(1, wanted[name])], "CLAUDE.md")
        assert {rule.id: rule.stated for rule in load_rules(file)} == wanted
    assert len(tomllib.loads(file.read_text())["rule"]) == 3


def test_a_broken_line_needs_attention_until_it_is_long_past(shop):
    [finding] = shop.json("report")["attention"]
    assert finding["message"].startswith('CLAUDE.md:3 "Never run `git stash`" was broken in 1 of 2 sessions')
    assert (finding["next"], finding["grade"]) == ("heeded fix CLAUDE.md --enforce 3", "inferred")
    assert finding["evidence"][0]["source"] == str(shop.mixed)
    assert shop.json("report", "--since", "2026-03-03")["attention"] == []
    shop.add(shop.session("later", "git log", day="2026-05-01"))
    assert shop.json("report")["attention"] == []
    [why] = shop.json("why", "CLAUDE.md")
    assert [each["severity"] for each in why["findings"] if each["code"] == "line_broken"] == ["info"]


def test_an_enforced_line_is_not_advised_again(shop, monkeypatch):
    assert shop.line("3")["enforcement"] == "possible"
    monkeypatch.setitem(os.environ, "PATH", str(shop.data))  # No agent is found, so none is launched as proof.
    shop.ask("fix", "CLAUDE.md", "--enforce", "3", "--yes")
    assert (shop.line("3")["enforcement"], shop.json("report")["attention"]) == ("on", [])


def test_the_page_the_api_and_mcp_give_the_same_lines(shop):
    [report] = heeded.followed("CLAUDE.md")
    assert report.lines[0].broken_in == ["mixed"] and heeded.followed(session="clean")[0].lines[0].state == "kept"
    [told] = HeededTools(shop.environment, shop.data).followed().answer
    assert (told["lines"][0]["line"], told["lines"][0]["last_break"]["session"]) == (3, "mixed")
    shop.write("CLAUDE.md", TEXT + "- Never write <script>alert(1)</script> in a page.\n")
    with shop.open() as store:
        known = gather_addon_evidence(store, shop.environment, HistoryFilters())
        pages = build_addon_pages(store, shop.environment, known, "CLAUDE.md")
    page = render_template("addon.html", pages, RenderContext(shop.home))
    assert f'&amp;line={report.lines[0].breaks[0].evidence.line}">source line' in page and "<script>alert" not in page


def test_a_file_that_no_transcript_records_is_in_every_answer(tmp_path, monkeypatch):
    shop = enter(tmp_path, monkeypatch)
    other = shop.home / "atlas"
    shop.write(other / "CLAUDE.md", TEXT, "2026-01-01")
    shop.add(Claude("old", cwd=str(other)).prompt().shell("git stash").reply(), version="2.1.100")
    [finding] = shop.json("report")["attention"]
    name = finding["next"].split()[2]
    assert "was taken from the disk" in shop.ask("followed", name) and "0 of 1 turn" in shop.ask("why", name)
    shop.ask("report", "--html", "page.html")
    assert "Never run `git stash`" in (shop.project / "page.html").read_text()


def test_a_lead_sees_a_teammates_breaks_with_or_without_the_file(shop, tmp_path, monkeypatch):
    bundle = tmp_path / "team.jsonl"
    shop.ask("export", "bundle", "--out", str(bundle))
    assert not re.search("stash|vendor|shop", bundle.read_text())
    lead = enter(tmp_path / "lead", monkeypatch)
    lead.ask("import", str(bundle))
    assert (lead.line("3")["broken_in"], lead.line("3")["text"]) == (["mixed"], "")
    assert "from a bundle" in lead.ask(*shlex.split(lead.json("report")["attention"][0]["next"])[1:])
    lead.write("CLAUDE.md", TEXT, "2026-01-01")
    lead.add(lead.session("own", "git stash", day="2026-03-04"))
    assert (lead.line("3")["broken_in"], lead.line("3")["kept"]) == (["own", "mixed"], 1)
    assert [each["label"] for each in lead.json("followed")["addons"]] == ["CLAUDE.md"]


def test_the_turns_of_one_session_do_not_narrow_an_interval():
    assert compute_clustered_interval(6, [1] * 8) == pytest.approx(compute_wilson_interval(6, 8))
    assert compute_clustered_interval(300, [50] * 8) == pytest.approx(compute_wilson_interval(6, 8))
    rng = random.Random(4)
    sizes = [[rng.choice([1, 2, 30]) for _ in range(12)] for _ in range(300)]
    intervals = [compute_clustered_interval(sum(n for n in own if rng.random() < 0.7), own) for own in sizes]
    assert sum(low <= 0.7 <= high for low, high in intervals) >= 0.93 * len(sizes)
