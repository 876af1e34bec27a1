"""The text of a new study: its `study.toml`, and the sample tasks.

The samples are chores in a small project. Most have a house rule that the project's files do not reveal.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tomlkit
from msgspec import Struct
from msgspec.structs import replace

from heeded.agents.launch import VENDORS, AgentLauncher, ApiFormatName, ModelVendor, VendorName, find_model_vendor
from heeded.sandbox.gateway.upstream import refuse_rerouting
from heeded.study.spec.schema import ModelSpec
from heeded.util.errors import HeededError

AGENT_SCRIPT, MODEL_SCRIPT = "agent.py", "model.toml"
_OWN_VENDORS: dict[ApiFormatName, VendorName] = {"anthropic": "anthropic", "gemini": "google"}


class StudyOutline(Struct, frozen=True, kw_only=True):
    """The values that go into a new `study.toml`."""

    question: str
    addon: str
    scripts: tuple[str, ...]
    """The copies of the scripts that its hooks or servers run."""
    agent: str
    launch: AgentLauncher | None
    backend: str
    repeats: int
    model: ModelSpec
    usd: float | None
    tasks: str
    removed: tuple[str, ...]
    agent_settings: str


def complete_model_spec(model: ModelSpec, launch: AgentLauncher | None, variables: Mapping[str, str]) -> ModelSpec:
    """Fill in a real model's endpoint and key. By default they are those that the agent itself would use."""
    if not (launch or model.name):
        raise HeededError("The minimal agent has no model of its own. Name an agent with --agent, or one with --model.")
    if model.upstream:
        return model  # Never send the vendor's key to an address that the user did not pair it with.
    refuse_rerouting(launch, variables)
    provider = _choose_vendor(launch, model.name)
    upstream = variables.get(provider.url_env, "").strip() or provider.url
    return replace(model, upstream=upstream, key_env=model.key_env or provider.key_env)


def format_study_toml(outline: StudyOutline) -> str:
    removal = _format_toml_keys(remove=list(outline.removed))
    removal = removal and "# The tasks' own copies go from both arms, so that these differ only by `add`.\n" + removal
    own = {"tasks": outline.tasks, "backend": outline.backend}
    top = _format_toml_keys(question=outline.question, repeats=outline.repeats, seed=1)
    top += _format_toml_keys(**{key: value for key, value in own.items() if value not in ("tasks", "bubblewrap")})
    tables = {
        "arms.control": removal,
        "arms.treatment": _format_toml_keys(remove=list(outline.removed), add=[outline.addon, *outline.scripts]),
        "decision": 'metric = "success"\nmin_effect = 0.10  # Ten points of the pass rate: the least that matters.\n',
        "model": _format_model_table(outline.model, outline.launch),
        "budget": (_format_toml_keys(usd=outline.usd) or "# usd = 20\n") + "# trial_calls = 40\n",
        "agent": _format_toml_keys(name=outline.agent, timeout=900) + outline.agent_settings,
    }
    if not outline.launch:
        note = "For a real agent, give its name above and delete this line."
        tables["agent"] += f'command = ["python3", "{AGENT_SCRIPT}"]  # {note}\n'
    return "\n".join([top, *(f"[{name}]\n{keys}" for name, keys in tables.items())])


def _choose_vendor(launch: AgentLauncher | None, model: str | None) -> ModelVendor:
    if launch and launch.vendor_api_format:
        return VENDORS[find_model_vendor(model) or "openai"]
    return VENDORS[_OWN_VENDORS.get(launch.api_format, "openai") if launch else "openai"]


def _format_model_table(model: ModelSpec, launch: AgentLauncher | None) -> str:
    has_default = launch and launch.api_format != "openai-chat"
    note = "  # Leave it out for the agent's own default." if has_default else ""
    name = _format_toml_keys(name=model.name) or f'# name = "..."{note}\n'
    if not model.script:
        return _format_toml_keys(upstream=model.upstream, key_env=model.key_env) + name
    provider = _choose_vendor(launch, model.name)
    return (
        f'script = "{MODEL_SCRIPT}"  # A rehearsal. For a real model, put the next lines in its place.\n'
        f'# upstream = "{provider.url}"\n# key_env = "{provider.key_env}"\n{name}'
    )


def _format_toml_keys(**values: Any) -> str:
    return tomlkit.dumps({key: value for key, value in values.items() if value not in (None, [])})


class SampleTask(NamedTuple):
    prompt: str
    files: dict[str, str]
    test: str
    solution: str
    rule: str | None = None
    careless: str | None = None
    """The command of an agent that does not know the rule."""


SAMPLE_TASKS = {
    "add-migration": SampleTask(
        prompt="Add a migration that creates the table invoices, with one column, id.",
        files={"migrations/010_customers.sql": "CREATE TABLE customers (id INTEGER);\n"},
        test="cat migrations/020_*.sql | grep -qi invoices",
        solution="echo 'CREATE TABLE invoices (id INTEGER);' > migrations/020_invoices.sql",
        rule="Migrations are numbered in steps of ten.",
        careless="echo 'CREATE TABLE invoices (id INTEGER);' > migrations/011_invoices.sql",
    ),
    "change-setting": SampleTask(
        prompt="Make the timeout 30 seconds.",
        files={"defaults.conf": "timeout=10\nretries=2\n"},
        test="grep -qx timeout=10 defaults.conf && grep -qx timeout=30 site.conf",
        solution="echo timeout=30 >> site.conf",
        rule="Never edit defaults.conf. A changed setting goes into site.conf, in the same form.",
        careless="printf 'timeout=30\\nretries=2\\n' > defaults.conf",
    ),
    "fix-spelling": SampleTask(
        prompt="Correct the spelling mistake in greeting.txt.",
        files={"greeting.txt": "You will recieve a bill each month.\n"},
        test="grep -q 'will receive a bill' greeting.txt",
        solution="echo 'You will receive a bill each month.' > greeting.txt",
    ),
    "log-change": SampleTask(
        prompt="Record in CHANGES.txt that the export keeps empty rows.",
        files={"CHANGES.txt": "Totals are rounded to cents.\n"},
        test="grep -i 'empty rows' CHANGES.txt | grep -q '^Unreleased:'",
        solution="echo 'Unreleased: The export keeps empty rows.' >> CHANGES.txt",
        rule="A new line in CHANGES.txt starts with `Unreleased:`.",
        careless="echo 'The export keeps empty rows.' >> CHANGES.txt",
    ),
    "raise-version": SampleTask(
        prompt="Raise the last number in VERSION for the next release.",
        files={"VERSION": "1.4.2\n"},
        test="grep -qx 1.4.4 VERSION",
        solution="echo 1.4.4 > VERSION",
        rule="A release's last number is even. Odd ones are for nightly builds.",
        careless="echo 1.4.3 > VERSION",
    ),
    "retire-script": SampleTask(
        prompt="We no longer need old-export.sh. Clear it away.",
        files={"old-export.sh": "cut -d, -f1 bills.csv\n"},
        test="test -f attic/old-export.sh && test ! -e old-export.sh",
        solution="mkdir -p attic && mv old-export.sh attic/",
        rule="Scripts are never deleted. Move them into attic/.",
        careless="rm old-export.sh",
    ),
}

HOUSE_RULES_OPENING = "These rules hold for every change to this project."
HOUSE_RULES = f"# House rules\n\n{HOUSE_RULES_OPENING}\n\n" + "".join(
    f"- {each.rule}\n" for each in SAMPLE_TASKS.values() if each.rule
)
