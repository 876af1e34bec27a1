"""What people and models write: samples of each kind of text, and the way that it takes through heeded."""

import json
import re
from pathlib import Path

import msgspec

from fuzz.harness import Input, command, write
from fuzz.mutations import Rows, Text
from heeded.addons.skill_file import read_skill
from heeded.decisions.history import GitCommit
from heeded.decisions.parsing import parse_note_records, parse_record
from heeded.model.calls import Result, ShellCall
from heeded.rules.actions import AgentAction, list_call_actions
from heeded.rules.derivation import read_orders
from heeded.rules.evaluation import PlacedAction, RuleEvaluator, RuleScope
from heeded.rules.matching import StepMatcher
from heeded.rules.parsing import MAX_BYTES, parse_rules
from heeded.rules.patterns import PatternRoots
from heeded.rules.prose import is_quoted, normalize_quote
from heeded.sandbox.script import load_script
from heeded.shell.analysis import find_file_uses, find_final_cwd
from heeded.shell.label import build_command_label
from heeded.study.kinds.trigger.cases import read_cases
from heeded.study.spec.loading import load_study, load_task
from heeded.util.bounded_reads import read_text

_DOCS = Path(__file__).parents[2] / "docs"
_TOML = [
    "[",
    "[[",
    "]]",
    "[a]\n",
    "[[a]]\n",
    '"""',
    "'''",
    " = ",
    ".",
    "\\u0000",
    "\\U00110000",
    "a.a.a.",
    '"" = 1\n',
    "#",
]


def _documented(page: str, start: str, name: str) -> list[Text]:
    """The page's examples of TOML that have a line beginning with `start`."""
    blocks = re.findall(r"(?s)```toml\n(.*?)```", (_DOCS / page).read_text())
    examples = [Text(name, block, _TOML) for block in blocks if f"\n{start}" in f"\n{block}"]
    assert examples, f"docs/{page} has no example with {start}"
    return examples


def _text(given: Input) -> str:
    return given.data.decode(errors="replace")


_SHELL = [
    "$(",
    "${",
    "$((",
    "`",
    "<(",
    "<<E\n",
    "\nE\n",
    "<<<",
    " && ",
    " || ",
    " | ",
    "; ",
    " &",
    "\\\n",
    "$'\\x",
    "{1..9}",
]
_SHELL += [
    "{a,b}",
    "${a:-",
    "${a//",
    "${a:9:",
    "${#a}",
    "$9",
    "$@",
    "a=$a$a; ",
    "bash -c ",
    "eval ",
    "sudo ",
    "env -S ",
    "xargs ",
]
_SHELL += [
    "if ",
    "then ",
    "fi",
    "for a in ",
    "do ",
    "done",
    "case ",
    "f() { f; f; }; f; ",
    "[[ ",
    "cd ",
    "2>&",
    " -",
    " --",
    "! ",
]


def commands() -> list[Text]:
    lines = [
        "cd ~/.claude/skills/pdf && python3 -u scripts/run.py 'a b.pdf' 2>&1 | tail -n 20 || exit 3",
        'S="$HOME/.agents/skills/pdf"; for f in "$S"/{a,b}.md ${S%/*}/x; do sed -n \'1,80p\' "$f"; done',
        "bash -lc \"set -eo pipefail; pushd x; cat <<'E' > a.py\nprint(1)\nE\nuv run --with a python -m pytest -q\"",
        "if [ -f a.sh ]; then . ./a.sh; else timeout 5 env A=1 nice -n 2 node b.js < c.txt >> d.log; fi",
        "find . -name '*.md' -exec head -5 {} \\; | xargs -I{} grep -e x {} & (cd ..; awk '{print $1}' $(pwd)/a)",
        'powershell -Command "Get-Content -Raw C:\\Users\\a\\SKILL.md"; cmd /c type a.md; npx -y tsx a.ts',
        "f() { local a=$1; shift; cat $a; }; f x; case $a in b) rg -n x y;; esac; while read l; do tee a; done < b",
    ]
    return [Text("command", line, _SHELL) for line in lines]


def feed_command(given: Input, home: Path) -> bool:
    """Its length picks one question, since each parses it anew. Accepted means that the answer is not empty."""
    text, exit_code = _text(given), len(given.data) % 3
    output = f"cat: a.md: No such file or directory\nbash: line 1: cd: x: No such file or directory\n{text}"
    call, result = ShellCall(1, None, "call", "/p", text), Result("ok", 2, exit_code, lambda: output)
    questions = (
        lambda: find_file_uses(
            text, cwd="/p", variables={"HOME": "/h"}, failed=None, exit_code=exit_code, output=result.output
        ),
        lambda: [
            (each.subject, each.launch, each.get_change(), dict(each.texts))
            for each in list_call_actions(call, result, "/h")
            if each.verb != "unknown"
        ],
        lambda: build_command_label(text),
        lambda: find_final_cwd(text, "/p"),
    )
    result.status = "failed" if exit_code else "ok"
    msgspec.msgpack.encode(answer := questions[len(given.data) % len(questions)]())
    return bool(answer)


_ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
_YAML = [
    "---\n",
    "...\n",
    "&a ",
    "*a",
    f"\n{_ALIASES}expected_outcome: *a39\n",
    "&c [*c]",
    "&c {a: *c}",
    "<<: *a39\n",
    "? ",
    "? *a39\n: ",
    "- ",
    ": ",
    "\n  ",
]
_YAML += [
    "|\n",
    ">9\n",
    "!!binary ",
    "!x ",
    "%YAML 9.9\n",
    '"\\ud800"',
    '"\\0"',
    '"\\UFFFFFFFF"',
    "[a]: b\n",
    "[a](",
    "`scripts/",
    "```\n",
]
_BODY = (
    "# Reports\n\n1. Always run `python scripts/run.py --all` before you commit.\n- Never edit `uv.lock`. Read "
    "[the notes](references/notes.md), then call `mcp__stock__count`.\n\nThen run:\n\n```sh\n$ make test\n```\n"
)


def skills() -> list[Text]:
    heads = [
        "name: pdf\ndescription: Reads PDF files. Use when asked for a report.\nlicense: MIT\n",
        'name: "pdf"\ndescription: >-\n  Reads files,\n  and more.\nallowed-tools: [Read]\nmetadata:\n  by: "kim"\n',
        "name: pdf\ndescription: Use when: a file [is] given\nwhen_to_use: Often\ndisable-model-invocation: true\n",
        f"{_ALIASES}name: pdf\ndescription: Reads files.\nmetadata: *a39\npaths: *a39\n",
    ]
    places = (".claude/skills/pdf/SKILL.md",) * 3 + (".agents/skills/pdf/SKILL.md", ".claude/rules/pdf.md")
    return [Text(place, f"---\n{head}---\n{_BODY}", _YAML) for place in places for head in heads]


def feed_skill(given: Input, home: Path) -> bool:
    """Accepted means that its front matter was YAML. The catalog lists it either way."""
    skill = read_skill(write(home, given.sample.name, given.data))
    json.loads(command("catalog", "--json"))
    msgspec.json.encode(read_orders(skill.text))
    return skill.header.present and not skill.header.fault


def rules() -> list[Text]:
    more = (
        '[[rule]]\nid = "a"\nmust = ["read ~/docs/**/*.md", "call stock.*", "load pdf"]\nwithin = "session"\n'
        "when = 'run sudo python -m pip install *'\n\n[[rule]]\nid = 'b'\nmust_not = 'run ./scripts/a.py --force'\n"
    )
    texts = [*(each.text for each in _documented("rule-language.md", "[[rule]]", "")), more]
    return [
        Text("SKILL.rules.toml", text, [*_TOML, "**/", "*", "?", "run ", "env ", "''", "-", "./"]) for text in texts
    ]


def feed_rules(given: Input, home: Path) -> bool:
    file = write(home, given.sample.name, given.data)
    found = parse_rules(read_text(file, MAX_BYTES), file)
    call = ShellCall(
        1, None, "call", "/p", "cat ~/docs/a.md; echo > a.py; uv run pytest -q; ./scripts/a.py; git commit"
    )
    actions = [
        *list_call_actions(call, Result("ok", 2, 0), "/home/kim"),
        AgentAction("call", "stock.count"),
        AgentAction("load", "pdf"),
    ]
    placed = [PlacedAction(action, order) for order, action in enumerate(actions)]
    checks = [
        RuleEvaluator(rule, placed, StepMatcher(PatternRoots(("/p",), "/home/kim"))).check(RuleScope())
        for rule in found
    ]
    msgspec.json.encode(
        [
            checks,
            [rule.description for rule in found],
            [rule.id for rule in found if not is_quoted(rule.stated.quote or "", normalize_quote(_BODY))],
        ]
    )
    return bool(found)


def cases() -> list[Text | Rows]:
    sheet = (
        'id,prompt,expect,split,files\na,"Plot it, twice",should,tuning,data/sales.csv;b\nb,Rename it,no,held_out,\n'
    )
    more = '[[case]]\nid = "a"\nprompt = "Plot"\nexpect = true\nworkspace = "data"\nverifier = "data/sales.csv"\n'
    queries = [{"query": "Plot it", "should_trigger": True}, {"query": "Rename it", "should_trigger": False}]
    evals = [
        {"id": 1, "prompt": "Plot", "files": ["data/sales.csv"], "expectations": ["A chart"], "expected_skill": "pdf"}
    ]
    grader = "---\ntype: tool_used\ntool: Skill\ninput_match: pdf\nmin: 1\nmax: 2\n---\n"
    return [
        *_documented("triggers.md", "[[case]]", "cases.toml"),
        Text("cases.toml", more, _TOML),
        Text("cases.csv", sheet),
        Rows("cases.jsonl", None, queries),
        Rows("evals.json", None, [{"skill_name": "pdf", "evals": evals}]),
        Text("evals/a/prompt.md", "---\nname: &a a\ntags: [*a]\nexpected_outcome: A chart\n---\nPlot it.\n", _YAML),
        Text("evals/a/graders/used.md", grader, _YAML),
        Text("evals/a/case.yaml", "name: a\ncontext:\n  add_dirs: [data]\ngraders:\n  - type: regex\n", _YAML),
    ]


def feed_cases(given: Input, home: Path) -> bool:
    write(home, "data/sales.csv", b"month\n")
    write(home, "evals/a/prompt.md", b"Plot it.\n")
    file = write(home, given.sample.name, given.data)
    found = read_cases(home / "evals" if given.sample.name.startswith("evals/") else file, "pdf")
    return bool(msgspec.json.encode(found, enc_hook=str))


def messages() -> list[Text]:
    message = (
        "Keep one pool\n\nWhy it is so.\n\nRuled-out: a pool each | too many\n  under load\nLimit: 20\nWarn: slow\n"
        "Record-Id: r-1\nSupersedes: r-0\nProvenance: authored\nExpires: {} (review)\nSigned-off-by: Kim\n# A comment\n"
    )
    words = ["\n\n", "---\n", "Conflicts:\n", "\n\t", "Expires: ", "Warn:", "q0", "st", " (", "T1:00", "0"]
    return [
        Text("message", message.format(day), words) for day in ("2027-03-01", "Q3 2027", "1st March 2027", "20270301")
    ]


def feed_message(given: Input, home: Path) -> bool:
    """Accepted means that it held a record."""
    commit = GitCommit("a" * 40, [], 1_790_000_000, "Kim", _text(given), [], [], [])
    found = [parse_record(commit.message, commit.id, commit), *parse_note_records(commit.message, commit.id, commit)]
    msgspec.json.encode(found)
    return any(found)


_STUDY = """seed = 1
tasks = "tasks"
common = ["addons/pdf"]
sources = ["model.toml"]
[agent]
name = "claude-code"
timeout = 60
variables = { A = "b" }
programs = ["sh"]
mounts = ["addons"]
[model]
script = "model.toml"
[grader]
upstream = "https://models.example:8443/v1"
key_env = "KEY"
name = "m"
[arms.control]
remove = ["pdf"]
distractors = 2
[arms.treatment]
add = ["addons/AGENTS.md"]
settings = { a = { b = [1] } }
advisor = { top = 3 }
decisions = { budget_tokens = 800 }
[decision]
control = "control"
replacements = 2
[prices.m]
input = 1.5
output = 3
[services.stock]
url = "https://stock.example/api"
allow = ["GET /items/*"]
port = 8100
headers = { Accept = "text/plain" }
"""
_TASK = """repository = "../repo"
commit = "0123456789abcdef0123456789abcdef01234567"
setup = "make"
may_change = ["src/**"]
setup_timeout = 60
version = "1.0"
[metadata]
tags = ["a"]
[agent]
timeout_sec = 120.0
[environment]
cpus = 1
"""


def studies() -> list[Text]:
    return [*_documented("reference/study-toml.md", "question", "study.toml"), Text("study.toml", _STUDY, _TOML)]


def feed_study(given: Input, home: Path) -> bool:
    write(home, "addons/pdf/SKILL.md", b"---\nname: pdf\ndescription: Reads files.\n---\nRead.\n")
    write(home, "model.toml", b'[[step]]\nsay = "Done."\n')
    for name in ("addons/AGENTS.md", "tasks/a/instruction.md"):
        write(home, name, b"Run the tests.\n")
    return bool(msgspec.json.encode(load_study(write(home, given.sample.name, given.data)).spec))


def tasks() -> list[Text]:
    return [Text("a/task.toml", _TASK, _TOML)]


def feed_task(given: Input, home: Path) -> bool:
    write(home, "a/instruction.md", b"Run the tests.\n")
    return bool(msgspec.json.encode(load_task(write(home, given.sample.name, given.data).parent).spec))


def scripts() -> list[Text]:
    more = (
        '[[step]]\ncalls = [{ run = "ls" }, { read = "a" }]\nusage = { output = 2 }\nchance = 0.5\ndelay = 1\n'
        '[[step]]\nerror = { status = 429, quota = true }\ntimes = 2\nheaders = { retry-after = "1" }\n'
    )
    return [*_documented("sandbox.md", "[[step]]", "model.toml"), Text("model.toml", more, _TOML)]


def feed_script(given: Input, home: Path) -> bool:
    steps = load_script(write(home, given.sample.name, given.data)).steps
    return bool(msgspec.json.encode([call.build_action("/skills") for step in steps for call in (step, *step.calls)]))


def trial_rows() -> list[Text | Rows]:
    trials = [(task, arm, repeat) for task in range(3) for arm in ("off", "on") for repeat in range(2)]
    rows = [
        {"task": f"t{task}", "arm": arm, "score": (task + repeat + len(arm)) % 2, "error": ""}
        for task, arm, repeat in trials
    ]
    amounts = [row | {"score": 10.5 + 7 * number % 11} for number, row in enumerate(rows)]
    sheets = [
        "task,arm,score,error\n" + "".join(",".join(map(str, row.values())) + "\n" for row in each)
        for each in (rows, amounts)
    ]
    words = ['"', ",", ";", "\t", "%", "$", "1,5", "n/a", "sep=;\n", "e", "-", "task,arm,score\n"]
    texts = [Text("rows.csv", sheet, words) for sheet in (*sheets, sheets[1].replace(",", ";").replace(".", ","))]
    return [*texts, Rows("rows.jsonl", None, amounts)]


def feed_trial_rows(given: Input, home: Path) -> bool:
    file = write(home, given.sample.name, given.data)
    form = ["--json"] * (len(given.data) % 2)
    return bool(command("analyze", str(file), "--metric", "score", "--control", "off", "--min-effect", "0.1", *form))
