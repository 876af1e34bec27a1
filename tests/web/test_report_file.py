"""`heeded report --html`: one file, with nothing private in it."""

import random
import re

import pytest
from support import Claude, Codex

from heeded.web.rendering import make_home_redactor

KEY = "ghp_" + "a1B2" * 9


def test_by_default_it_holds_no_prompt_output_or_home(heeded):
    own = Claude("own", cwd=str(heeded.project)).hook("lint.sh", "non_blocking_error", output="hookoutput")
    own.offer(described={"pdf": f"<script>x</script> See /Users/ottoline/notes, {heeded.home}/bin and {KEY}."})
    own.prompt("Put the zanzibar takings in a PDF").reply("replywords").typed("pdf", "argumentwords")
    own.shell(f"python3 {own.folder('pdf')}/scripts/run.py --commandwords", 3, "scriptoutput").reply()
    other = Claude("other", cwd="/home/wilhelmina-x/app", day="2026-03-05")
    other.hook("other.sh", "non_blocking_error").prompt()
    other.load("pdf", "Do this: pastedrequest", "/srv/people/barnaby/.claude/skills/pdf").reply()
    windows = Codex(cwd="C:\\Users\\Quentin Yarrow\\app").prompt()
    windows.load("pdf", folder="C:/Users/Quentin Yarrow/.codex/skills/pdf").mcp("stock", "count", "failed", "mcpoutput")
    heeded.add(own, other, windows.reply())
    file = heeded.folder / "out/report.html"
    homes = [str(heeded.home), re.sub(r"\W", "-", str(heeded.home)), "ottoline", "wilhelmina", "barnaby", "Yarrow"]

    told = heeded("report", "--html", str(file), "--json").stdout + heeded("why", "pdf", "--json").stdout
    assert all(home in told for home in homes)
    page = file.read_text()
    content = ["zanzibar", "pastedrequest", "argumentwords", "replywords", "commandwords"]
    for private in (*homes, "/home/kim", *content, "scriptoutput", "hookoutput", "mcpoutput", KEY):
        assert private not in page
    for kept in ("scripts/run.py exited 3", "<h1>pdf</h1>", "<h1>stock</h1>", "Probably missed 1 time", "~/notes"):
        assert kept in page
    assert not re.search(r"<script|<link|<form|\bsrc=|url\(|@import|href=\"(?!#)", page)
    assert set(re.findall(r'href="#([^"]+)', page)) <= set(re.findall(r' id="([^"]+)', page))

    heeded("report", "--html", str(file), "--content")
    page = file.read_text()
    assert [word in page for word in ("zanzibar", "pastedrequest", "scriptoutput", KEY)] == [True, True, False, False]
    assert not [home for home in homes if home in page]


def test_an_empty_history_and_places_that_cannot_take_it(heeded):
    (notes := heeded.folder / "notes.md").write_text("Mine.")
    assert "add --yes" in heeded("report", "--html", str(notes), status=2).stderr
    assert notes.read_text() == "Mine."
    assert "is a folder" in heeded("report", "--html", ".", status=2).stderr
    assert "Cannot write" in heeded("report", "--html", str(notes / "a.html"), status=2).stderr
    heeded("report", "--html", "a.html")
    page = (heeded.project / "a.html").read_text()
    assert "No history was found" in page
    assert str(heeded.home) not in page


@pytest.mark.parametrize("parent", ["/home", "/Users", "C:/Users", "/mnt/c/Users", "/var/home", "/data/staff"])
def test_a_home_is_hidden_in_each_spelling(parent):
    chance = random.Random(parent)
    for _ in range(15):
        home = f"{parent}/zq{chance.choice(['', '.', '-', '_', ' ', 'é', chr(39)])}xj{chance.randrange(99)}"
        hide, path = make_home_redactor([home] if parent == "/data/staff" else []), f"{home}/work/a.py"
        escaped = [path.replace("/", slash) for slash in ("/", "\\", "\\\\", "%2F")]
        for spelt in (*escaped, f"file://{path.replace(' ', '%20')}", re.sub(r"[^A-Za-z0-9]", "-", path)):
            hidden = hide(chance.choice(["{}", "at {}:3.", "('{}')", "x={}", "a/{}"]).format(spelt))
            assert not re.search("zq|xj", hidden), spelt


@pytest.mark.parametrize("text", ["scripts/root/a.py", "--root x", "work-from-home-tips", "~19 tokens", "/usr/bin/env"])
def test_other_text_is_left_alone(text):
    assert make_home_redactor(["/", "/home/kim"])(text) == text
