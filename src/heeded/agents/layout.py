"""Where an agent looks for add-ons, and its rules for delivering them to the model.

An agent's `layout.py` defines an `AgentLayout` as `LAYOUT`. It may also define, as `PARSING`, how the agent treats a
SKILL.md that departs from the specification.

The rules explain what a probe saw, and predict delivery where there is no probe. They never overrule a captured
request.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.settings_files import LayeredSettings
from heeded.agents.settings_review import SettingsFormat, review_settings
from heeded.model.addon import AddonScope, DeliveryRule, SkillFileDefect
from heeded.model.edits import KeyPath, ReplaceText
from heeded.util.walking import list_tree


class AddonLocation(Struct, frozen=True):
    """A path where the agent looks for add-ons; it may not exist.

    In a settings file, `keys` lead to the table of servers or hooks.
    """

    path: Path
    scope: AddonScope
    keys: KeyPath = ()
    rule: DeliveryRule | None = None
    plugin: str | None = None
    format: SettingsFormat | None = None
    """How the agent reads this settings file. Without it, only bad syntax is a fault, and comments are allowed."""
    plugin_root: Path | None = None
    names: tuple[str, ...] | None = None
    """For add-ons that are misplaced at the top of a settings file, their keys."""
    recursive: bool = False
    """Whether the agent finds a plugin's skills at any depth below this folder."""
    belongs_in: "AddonLocation | None" = None
    """Set for a table or folder that the agent does not read, although people expect it to. It is the place to which
    `heeded fix` moves each add-on, and `rule` says why. If no mere move repairs them, it is this same location.
    """


class PluginLocation(Struct, frozen=True):
    """A plugin: a folder, a single module, or a package named by the settings file at `path`."""

    name: str
    path: Path
    scope: AddonScope = "user"
    manifest: Path | None = None
    rule: DeliveryRule | None = None
    """Why the agent loads none of it."""
    faults: tuple[DeliveryRule, ...] = ()
    """Its other mistakes."""
    parts: Mapping[str, Sequence[AddonLocation]] = {}
    """Where its `skills`, `commands`, `agents`, `hooks` and `mcpServers` are, including those that the agent skips.

    For a key that is missing, the usual folder and the manifest's paths are taken.
    """
    is_marketplace: bool = False
    """Whether it is a list of plugins. It then has no parts of its own."""


class DeliveryRuleInput(Struct, frozen=True):
    """The facts about an add-on that an agent's delivery rules look at.

    `fields` is its front matter, or the server's or hook's definition.
    """

    kind: str
    name: str
    path: Path
    scope: AddonScope
    fields: Mapping[str, Any]
    keys: KeyPath = ()
    event: str | None = None
    matcher: str | None = None
    plugin: str | None = None


class DeliveryBudget(Struct, frozen=True, kw_only=True):
    """An agent's size limits for catalogs and instructions.

    Sizes are in characters unless named otherwise, and None means that no limit is known.
    """

    catalog: int | None = None
    description: int | None = None
    reserved: int = 0
    """The part of `catalog` that the agent's own skills take."""
    names_only: bool = False
    instruction_bytes: int | None = None
    """The limit for all of the project's instruction files together."""
    fix: str = ""


class ImportSyntax(Struct, frozen=True, kw_only=True):
    """How an agent finds `@path` imports in an instruction file.

    No agent looks inside backticks or a backtick fence.
    """

    openers: str = ""
    """The characters that may precede the `@`, apart from white space."""
    closers: str = ""
    """The characters that are stripped from the end of the path."""
    skipped: tuple[str, ...] = ()
    """Patterns for other text that is not searched.

    In them, `.` also matches a line break and `^` matches the start of any line.
    """
    refuse: Callable[[UserEnvironment, str, Path, Path], DeliveryRule | None] = lambda *given: None
    """Says why the agent does not follow an import of a file that exists, given its spelling, importer and path."""


TILDE_FENCE = r"^[ \t]*~~~.*?(?:^[ \t]*~~~|\Z)"


class UserSetupPath(Struct, frozen=True):
    """A file or folder of the user's set-up to copy into a fresh home, and its usual path below a home.

    From a settings file, only the listed `keys` are copied. `a.b` means a key in a table, and `*` means any key.
    """

    source: Path
    target: str
    keys: tuple[str, ...] | None = None


class InstallPaths(Struct, frozen=True, kw_only=True):
    """Where to install each kind of add-on.

    Paths are relative to the workspace, or to the home if they start with `~/`.
    """

    skills: str
    servers: tuple[str, str]
    """The file for MCP servers, and the key of their table in it."""
    server: Callable[[dict[str, Any]], dict[str, Any]] = dict
    """Converts a server definition with `command`, `args` and `env`, or with `url` and `headers`, to the agent's
    format.
    """
    subagents: str | None = None
    commands: str | None = None
    hooks: str | None = None
    settings: str | None = None
    """The user's own settings file."""
    descriptions_on: Mapping[str, Any] = {}
    """The values in that file that turn on descriptions, for an agent whose catalog otherwise lists only names."""
    plugins: str | None = None
    """A plugin's folder, containing `{name}`.

    If it ends in `/`, it is the shared folder for plugins that are single modules.
    """
    enable: Callable[[str, Path], Mapping[str, dict[str, Any]]] = lambda name, folder: {}
    """Returns the settings, by file, that enable the plugin with that name and folder."""


class SubagentLayout(Struct, frozen=True, kw_only=True):
    """Where an agent looks for subagent definitions, and what it needs in one."""

    folders: Callable[[UserEnvironment], list[AddonLocation]]
    pattern: str = "*.md"
    """The names of the files that are definitions: Markdown with front matter, or TOML."""
    recursive: bool = False
    strict_yaml: bool = False
    """Whether the agent skips a definition that strict YAML rejects, such as one with a colon in its description."""
    tables: Callable[[UserEnvironment], list[AddonLocation]] = lambda environment: []
    """Returns the tables of settings files that define subagents by name."""
    check: Callable[[DeliveryRuleInput], DeliveryRule | None]
    """Returns a rule if the definition's fields keep it from the model."""
    is_main_agent: Callable[[Mapping[str, Any]], bool] = lambda fields: False
    """Whether a definition is of a main agent, for an agent that keeps those in the same folder."""
    plugin_name: str | None = None
    """The form of the name of a plugin's subagent, if it is not that of a plugin's skill."""
    in_plugins: bool = False
    """Whether the agent also takes the definitions in a plugin's `agents` folder."""


def find_nothing(environment: UserEnvironment) -> list[Any]:
    """Return an empty list. This is the default for a kind of add-on that an agent does not support."""
    return []


class AgentLayout(Struct, frozen=True, kw_only=True):
    """Where one agent looks for each kind of add-on, and how it delivers them.

    Instruction files are listed in the order in which they load. In the other lists, the first add-on with a given name
    wins.
    """

    instructions: Callable[[UserEnvironment], list[AddonLocation]]
    servers: Callable[[UserEnvironment], list[AddonLocation]]
    hooks: Callable[[UserEnvironment], list[AddonLocation]] = find_nothing
    plugins: Callable[[UserEnvironment], list[PluginLocation]] = find_nothing
    commands: Callable[[UserEnvironment], list[AddonLocation]] = find_nothing
    """Returns the folders of Markdown files that are each offered as a skill."""
    subagents: SubagentLayout | None = None
    settings: Callable[[UserEnvironment], list[AddonLocation]] = find_nothing
    """Returns the settings files to check besides those that `servers` and `hooks` return."""
    published: Callable[[Path, Sequence[Path]], list[PluginLocation]] = lambda top, folders: []
    """Returns the plugins and marketplaces that a repository offers, given its top and the folders in it that hold
    one of `manifest_names`.
    """
    manifest_names: tuple[str, ...] = ()
    """The names of the files or folders that mark a published plugin or marketplace."""
    command_variables: Callable[[UserEnvironment, Path | None], Mapping[str, str]] = lambda environment, plugin: {}
    """Returns the variables that the agent sets for the command of a hook or server, given its plugin's folder."""
    instruction_names: tuple[str, ...] = ()
    """The usual paths of its instruction files in a project. A file that is spelt nearly so was meant as one."""
    own_names: tuple[str, ...] = ()
    """A path that has one of these names in it is meant for this agent, although others may read it too."""
    nested_instructions: Callable[[UserEnvironment], list[str]] = find_nothing
    """Returns the names of instruction files that load when the agent works in their subfolder."""
    nested_skills: str | None = None
    rules: Callable[[UserEnvironment], Callable[[DeliveryRuleInput], DeliveryRule | None]]
    budget: Callable[[UserEnvironment], DeliveryBudget] = lambda environment: DeliveryBudget()
    import_depth: int = 0
    """How many levels of `@path` imports the agent follows from an instruction file."""
    import_syntax: ImportSyntax = ImportSyntax()
    no_imports_in: tuple[str, ...] = ()
    """Patterns for the ends of the paths of files whose imports it does not follow."""
    name_clash: Literal["first", "all", "any"] = "first"
    """Which skills the agent offers when several have the same name."""
    plugin_skill: str = "{plugin}:{name}"
    plugin_server: str = "{name}"
    home_spellings: tuple[str, ...] = ("$HOME", "${HOME}")
    """The ways of writing the home that the agent replaces in a server's command."""
    server_switches: Mapping[str, bool] = field(default_factory=lambda: {"enabled": False, "disabled": True})
    """The fields of a server's entry that switch it off, each with the value that does."""
    command_suffix: str = ".md"
    """The ending of a slash command's file: Markdown with front matter, or TOML."""
    has_command_folders: bool = False
    """Whether a subfolder of commands that has a SKILL.md is one command."""
    command_separator: str = ":"
    """What stands between the folders in the name of a slash command."""
    unread_instructions: DeliveryRule
    """The rule for an instruction file that the agent does not look for. `{name}` stands for the file's name."""
    user_setup: Callable[[UserEnvironment], list[UserSetupPath]]
    system_setup: tuple[str, ...] = ()
    """The folders of an organisation's settings, relative to the root, such as `etc/codex`."""
    variables: tuple[str, ...] = ()
    """The environment variables that affect delivery, except those that hold a secret or the path of a folder that
    staging moves.
    """
    places: InstallPaths


def get_layout(agent: Agent) -> AgentLayout | None:
    layout: AgentLayout | None = agent.part("layout", "LAYOUT")
    return layout


def load_accepted_settings(locations: Iterable[AddonLocation]) -> LayeredSettings:
    """Layer settings files, highest priority first, without the values that the agent rejects."""
    return LayeredSettings.from_values(
        (review_settings(each.path, each.format).accepted, each.path) for each in locations if each.format
    )


def locate_misplaced(
    title: str, noun: str, location: AddonLocation, right: AddonLocation, fix: str = ""
) -> AddonLocation:
    """Return a table or a folder that the agent does not read, with the place in which its add-ons belong."""
    where = f'"{location.keys[-1]}" of {location.path}' if location.path == right.path else location.path
    rule = DeliveryRule(
        f"{title} does not read {noun} in {where}",
        fix or "move it to " + (f'"{right.keys[-1]}"' if location.path == right.path else str(right.path)),
        code="misplaced",
    )
    return replace(location, rule=rule, belongs_in=right)


def locate_alternatives(paths: Iterable[Path], scope: AddonScope, title: str) -> list[AddonLocation]:
    """Return the locations of those `paths` that exist.

    The agent reads only the first, so the others get a rule that says so.
    """
    present = [path for path in paths if os.path.isfile(path)]
    return [
        AddonLocation(path, scope, rule=build_shadowed_rule(title, path, present[0]) if n else None)
        for n, path in enumerate(present)
    ]


def build_shadowed_rule(title: str, path: Path, winner: Path) -> DeliveryRule:
    name = winner.name if winner.name != path.name else str(winner)
    return DeliveryRule(
        f"{title} reads {name} in place of {path.name}", f"move its text into {name}, or remove that file"
    )


def build_disabled_rule(setting: str) -> DeliveryRule:
    return DeliveryRule(f"it is switched off by {setting}", f"change {setting}", intended=True)


def build_untrusted_rule(title: str) -> DeliveryRule:
    return DeliveryRule(
        f"{title} skips it until the folder is trusted", f"start {title} here and trust the folder", until_trusted=True
    )


def locate_files_below(folder: Path, suffix: str, scope: AddonScope) -> list[AddonLocation]:
    """Locate the files at any depth below a folder whose names end in `suffix`."""
    return [AddonLocation(path, scope) for path in list_tree(folder, suffix)]


def list_setup_paths(folder: Path, target: str, names: str) -> list[UserSetupPath]:
    """Return a `UserSetupPath` for each of the space-separated `names` in `folder`."""
    return [UserSetupPath(folder / name, f"{target}/{name}") for name in names.split()]


def is_truthy(value: Any) -> bool:
    return str(value).strip().lower() in ("1", "true", "yes", "on")


def parse_count(value: Any) -> int | None:
    text = str(value).strip()
    return int(text) if text.isdecimal() and len(text) < 19 else None


def matches_any_glob(path: Path, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(str(path), pattern) for pattern in patterns)


def check_model_invocation(entry: DeliveryRuleInput, kind: str = "skill") -> DeliveryRule | None:
    """Return a rule if the add-on is of this kind, and its front matter stops the model from invoking it."""
    if entry.kind == kind and is_truthy(entry.fields.get("disable-model-invocation")):
        return build_disabled_rule("disable-model-invocation in its front matter")
    return None


def check_required_fields(
    entry: DeliveryRuleInput, title: str, *fields: str, kind: str = "skill"
) -> DeliveryRule | None:
    """Return a rule if the add-on is of this kind, and lacks one of `fields`."""
    missing = next((field for field in fields if entry.kind == kind and not entry.fields.get(field)), None)
    if missing is None:
        return None
    if entry.path.suffix == ".toml":
        return DeliveryRule(f"{title} skips a {kind} that has no {missing}", f'add {missing} = "…" to it')
    rule = DeliveryRule(f"{title} skips a {kind} whose front matter has no {missing}", f"add a {missing}: line to it")
    can_name = (
        kind == "subagent"
        and entry.fields
        and "name" not in entry.fields
        and re.fullmatch(r"[a-z][a-z\d-]*", entry.path.stem)
    )
    naming = ReplaceText(entry.path, 1, "---", f"---\nname: {entry.path.stem}")
    return replace(rule, repair=(naming,)) if missing == "name" and can_name else rule


def check_unknown_fields(entry: DeliveryRuleInput, title: str, unknown: Iterable[str]) -> DeliveryRule | None:
    """Return a rule if there is any `unknown` field, for an agent that then skips the whole add-on."""
    field = next(iter(unknown), None)
    if field is None:
        return None
    return DeliveryRule(f"{title} skips a {entry.kind} that has the unknown key {field}", f"remove {field} from it")


class SkillParsingRules(Struct, frozen=True, kw_only=True):
    """How an agent treats each defect in a SKILL.md. It loads the skill normally if the defect is in neither set."""

    refuses: frozenset[SkillFileDefect]
    loses_description: frozenset[SkillFileDefect] = frozenset()
    listed_fields: tuple[str, ...] = ("description",)
    entry_suffix: str = ""
    """The text that follows the description in the agent's catalog."""
    own_folder: str | None = None
    """A skill below a folder of this name is meant for this agent, although others read it too."""
