"""A document's three renderers. Whatever a user's text contains, each shows it as text and nothing else."""

import io
import random
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from heeded.agents.environment import UserEnvironment
from heeded.cli.context import HistoryPlace
from heeded.document import Document, TextAdapter
from heeded.document.forest import ForestPlot, ForestRow
from heeded.document.formatting import escape_controls, format_duration
from heeded.document.html import render_html
from heeded.document.markdown import render_markdown
from heeded.document.terminal import TerminalRenderer
from heeded.util.text import join_with_and

CONTROLS = ["\x1b[2J", "\x1b]0;t\x07", "\r", "\n", "\n\n", "\t", "\x00", "\x9b", "\u202e", "\u2028", "\udc80"]
MARKUP = [
    *"*_`#>|-+=~\\![]()&$@:.{}",
    "**",
    "```",
    "---",
    "1.",
    "7) ",
    "    ",
    " ",
    "[/b]",
    "[red]",
    "[a](b)",
    "[a]: b",
]
HTML = ["<script>", "</td>", "</pre>", "<!--", '" onclick="x', "'", "&amp;", "&#60;", "<https://a.example>"]
WORDS = ["a", "pdf_tools", "7", "é", "文書", "www", "https", "//a.example", "{0}"]
PIECES = [*CONTROLS, *MARKUP, *HTML, *WORDS]
COLOUR = re.compile(r"\x1b\[[\d;]*m")
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\u2028\ud800-\udfff]")
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class FakeTerminal(io.StringIO):
    def isatty(self) -> bool:
        return True


class ParsedHtml(HTMLParser):
    """The tags of a fragment with the names of their attributes, and its text."""

    def __init__(self, markup: str) -> None:
        super().__init__()
        self.tags: list[tuple[str, ...]] = []
        self.text = ""
        self.feed(markup)
        self.close()

    def handle_starttag(self, tag, attrs) -> None:
        self.tags.append((tag, *(name for name, _ in attrs)))

    def handle_endtag(self, tag) -> None:
        self.tags.append((f"/{tag}",))

    def handle_data(self, data) -> None:
        self.text += data


def iter_unruly_texts(seed: int):
    chance = random.Random(seed)
    for _ in range(25):
        text = "".join(chance.choices(PIECES, k=chance.randint(1, 5)))
        if any(char.isprintable() and char != " " for char in text):
            yield text


def build_with(text: str) -> tuple[Document, int]:
    """Put the text in every place that takes one, except verbatim lines. Also return how often it is shown."""
    document = Document()
    document.add_heading(text)
    document.add_lead(text)
    document.add_line(text[:1], (text[1:], "muted"))
    document.add_item(text)
    document.add_item((text, "good"))
    document.add_warning(text)
    document.add_step(text)
    document.add_figures([("label", text)], 8)
    document.add_table([[text, (text, "bad")]], header=(text, "x"), right="lr")
    document.add_finding(1, "error", text, "observed", text)
    return document, 13


def build_plot(text: str) -> Document:
    row = ForestRow(label=text, estimate=0.2, interval=(0.1, 0.3), note=text)
    plot = ForestPlot(
        title=text, relative=False, lower_is_better=False, min_effect=0.1, note_heading=text, tasks=[row], pooled=[row]
    )
    document = Document()
    document.add_plot(plot)
    return document


def print_to(stream: io.StringIO, document: Document, adapt: TextAdapter | None = None) -> str:
    TerminalRenderer(stream, adapt).print(document)
    return stream.getvalue()


def squeeze(text: str) -> str:
    return "".join(char for char in text if char.isprintable() and char != " ")


@pytest.fixture
def columns(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    return lambda count: monkeypatch.setenv("COLUMNS", str(count))


@pytest.mark.parametrize("seed", range(8))
def test_a_terminal_shows_any_text_as_text(seed, columns):
    columns(500)
    lines = print_to(io.StringIO(), build_with("x")[0]).count("\n")
    for text in iter_unruly_texts(seed):
        document, times = build_with(text)
        piped = print_to(io.StringIO(), document)
        assert not CONTROL.search(piped) and piped.count("\n") == lines, text
        assert piped.count(escape_controls(text).strip()) >= times, text
        assert COLOUR.sub("", print_to(FakeTerminal(), document)) == piped, text
        for other in (build_plot(text), Document.from_verbatim(text)):
            assert not CONTROL.search(COLOUR.sub("", print_to(FakeTerminal(), other))), text


@pytest.mark.parametrize("seed", range(8))
def test_markdown_shows_any_text_as_text(seed):
    def parse(document: Document) -> ParsedHtml:
        markdown = render_markdown(document)
        assert not CONTROL.search(markdown)
        return ParsedHtml(MARKDOWN.render(markdown))

    plain, plain_plot = parse(build_with("X")[0]), parse(build_plot("X"))
    for text in iter_unruly_texts(seed):
        for parsed, expected in ((parse(build_with(text)[0]), plain), (parse(build_plot(text)), plain_plot)):
            assert parsed.tags == expected.tags, text
            assert squeeze(parsed.text) == squeeze(expected.text).replace("X", squeeze(text)), text
        code = parse(Document.from_verbatim(text))
        assert [tag for tag, *_ in code.tags] == ["pre", "code", "/code", "/pre"], text
        assert code.text.rstrip("\n") == "\n".join(map(escape_controls, text.split("\n"))).rstrip("\n"), text


def test_markdown_makes_no_link_mention_or_formula_across_spans():
    document = Document.from_line("www", ".a.example https:", ("//a.example @kim #1 $x$", "muted"))
    assert render_markdown(document) == "www\\.a.example https\\://a.example \\@kim \\#1 \\$x\\$\n"


@pytest.mark.parametrize("seed", range(8))
def test_html_shows_any_text_as_text(seed):
    builders = (lambda text: build_with(text)[0], build_plot, Document.from_verbatim)
    for text in (f"{each}." for each in iter_unruly_texts(seed)):
        for build in builders:
            markup = render_html(build(text))
            parsed, expected = ParsedHtml(markup), ParsedHtml(render_html(build("XY")))
            lines = text.split("\n") if build == Document.from_verbatim else [text]
            assert not CONTROL.search(markup), text
            assert parsed.tags == expected.tags, text
            assert parsed.text == expected.text.replace("XY", "\n".join(map(escape_controls, lines))), text


def build_sample() -> Document:
    document = Document("Title")
    document.add_section("Part")
    document.add_lead(("Helps: ", "strong good"), "it does.")
    document.add_figures([("cost", "more"), ("", "much more")], 6)
    document.add_table([["on", "9"], ["off", "10"]], header=("arm", "n"), right="lr")
    document.add_finding(1, "error", "It broke.", "observed", "heeded why pdf", "a.md:3")
    return document


def test_each_format_lays_the_blocks_out():
    assert print_to(io.StringIO(), build_sample()).splitlines() == [
        "Helps: it does.",
        "  cost  more",
        "        much more",
        "  arm   n",
        "  on    9",
        "  off  10",
        "  1. It broke.  [error, observed]  a.md:3",
        "     Next: heeded why pdf",
    ]
    assert render_markdown(build_sample()).split("\n\n") == [
        "# Title",
        "## Part",
        "**Helps: it does.**",
        "- Cost: more\n- Cost: much more",
        "| arm | n |\n| --- | ---: |\n| on | 9 |\n| off | 10 |",
        "- It broke. (error, observed)\n  - Next: heeded why pdf a.md:3\n",
    ]
    markup = render_html(build_sample())
    assert "<dt>cost</dt><dd>more</dd>\n<dd>much more</dd>" in markup
    assert 'aria-label="Part"' in markup
    assert '<tr><th scope="row">off</th><td class="amount">10</td></tr>' in markup


@pytest.mark.parametrize("seed", range(10))
def test_a_narrow_terminal_wraps_lines_and_cuts_one_column(seed, columns):
    chance = random.Random(seed)
    width, words = chance.randint(30, 60), chance.choices(["a", "word", "文書", "longer-word"], k=40)
    columns(width)
    document = Document()
    document.add_item(" ".join(words))
    document.add_table([[[" ".join(words), (" note", "muted")], "kept"]])
    *wrapped, row = COLOUR.sub("", print_to(FakeTerminal(), document)).splitlines()
    assert " ".join(wrapped).split() == words and max(map(cell_len, wrapped)) <= width
    assert [len(line) - len(line.lstrip()) for line in wrapped] == [2] + [4] * (len(wrapped) - 1)
    assert row.endswith("…  kept") and cell_len(row) == width
    assert print_to(io.StringIO(), document).count("\n") == 2


@pytest.mark.parametrize(
    ("place", "command"), [({"is_demo": True}, "heeded demo why"), ({"study": Path("s")}, "heeded why --study s")]
)
def test_only_suggested_commands_are_adapted_to_the_demo_or_the_study(place, command):
    home = Path("/home/kim")
    adapt = HistoryPlace(UserEnvironment(home, home), home, **place).build_text_adapter()
    document = Document.from_line("heeded why in /home/kim/a; ", ("heeded why", "command"))
    document.add_verbatim("heeded why /home/kim/a")
    assert print_to(io.StringIO(), document, adapt) == f"heeded why in ~/a; {command}\nheeded why /home/kim/a\n"


def test_a_pipe_needs_no_rich():
    code = (
        "import sys; from heeded.document import Document; from heeded.cli.output import print_document\n"
        "document = Document(); document.add_table([[('a', 'good')]]); print_document(document)\n"
        "print('rich' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env={}, check=True)
    assert done.stdout == "  a\nFalse\n"


def test_durations_and_lists_are_worded():
    assert [format_duration(seconds) for seconds in (0.2, 119, 120, 7200)] == ["1 s", "119 s", "2 min", "2.0 h"]
    assert [join_with_and("abcd"[:count]) for count in range(5)] == [
        "",
        "a",
        "a and b",
        "a, b and c",
        "a, b, c and 1 more",
    ]
    assert join_with_and("abcd", None) == "a, b, c and d"
