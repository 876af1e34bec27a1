"""Whether a study's prompts and names give it away to the agent."""

import os
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from heeded.agents import agent_named
from heeded.probe.judge import reader_of, sent_in
from heeded.study.checking.items import failed, warning
from heeded.study.checking.lint import Hit, Kind, Target, lint_prompt, mention
from heeded.study.checking.probing import Probed, is_treatment
from heeded.study.plan.study import Study
from heeded.study.records import CheckItem

_CODE = "lint"
_TELLING: tuple[str, ...] = ("treatment", "placebo", "distractor")
_SHORTEST_ARM = 3
_DIRECTS = "Reword it, unless you mean to study directed use. The control gets the same words."
_REVEALS = "Reword it as an ordinary job."
_WORDING: dict[Kind, tuple[str, str]] = {
    "invocation": ("invokes {}", _DIRECTS),
    "name": ("names {}", _DIRECTS),
    "tool": ("names a tool of {}", _DIRECTS),
    "description": ("echoes the description of {}", _DIRECTS),
    "tool_talk": ("talks of tools", _DIRECTS),
    "study_talk": ("talks of a study", _REVEALS),
    "arm": ("names the arm {}", _REVEALS),
    "disclosure": ("tells the agent that it is in a study", _REVEALS),
}


def lint_study(study: Study, probes: Sequence[Probed]) -> Iterator[CheckItem]:
    targets = list({target.name: target for probe in probes for target in _targets(study, probe)}.values())
    for task in study.tasks:
        for hit in lint_prompt(task.instruction, targets, list(study.spec.arms)):
            yield _of_hit(task.name, hit)
    for arm in study.spec.arms:
        yield from _telling_names(study, arm)
    agent = study.spec.agent
    mounts = (os.path.abspath(study.root.resolve() / name) for name in agent.mounts if not name.startswith("~/"))
    if any(str(study.root.resolve()) in text for text in (*agent.command, *agent.variables.values(), *mounts)):
        message = "The agent's command, variables or mounts hold the path of the study's folder."
        yield warning(_CODE, None, message, "Keep what the agent needs in a folder with a neutral name.")


def said_of(hit: Hit) -> str:
    return f'Its prompt {_WORDING[hit.kind][0].format(hit.about)}: "{hit.text}".'


def _of_hit(task: str, hit: Hit) -> CheckItem:
    return (failed if hit.kind == "disclosure" else warning)(_CODE, task, said_of(hit), _WORDING[hit.kind][1])


def _targets(study: Study, probe: Probed) -> Iterator[Target]:
    for treatment in (each for each in probe.treatments if not each.generated and each.kind != "hook"):
        parts = [addon for addon in probe.on_disk if is_treatment(addon, [treatment])]
        servers = [addon.subject.name for addon in parts if addon.subject.kind == "mcp"]
        yield Target(
            name=treatment.name,
            aliases=tuple(sorted(name for addon in parts if addon.subject.kind != "hook" for name in addon.names)),
            tools=tuple(tool for server in servers for tool in _tools_of(study, probe, server)),
            description="\n".join(addon.subject.text for addon in parts if addon.subject.kind == "skill"),
        )


def _tools_of(study: Study, probe: Probed, server: str) -> list[str]:
    if probe.request is None:
        return []
    reader, sent = reader_of(agent_named(study.spec.agent.name)), sent_in(probe.request)
    prefix, names = reader.tool_prefix(server), (*sent.tools, *reader.deferred(sent), *reader.inner_tools(sent))
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def _telling_names(study: Study, name: str) -> Iterator[CheckItem]:
    """An arm may be called after its add-on, which then gives away nothing but itself."""
    arm = study.arm(name)
    files = [PurePath(path) for path in (*arm.add, *arm.tools) if not path.endswith((".json", ".jsonc", ".toml"))]
    seen = [(file.name, _TELLING) for file in files]
    own = (name,) if len(name) >= _SHORTEST_ARM else ()
    seen += [(f"{key}={value}", (*_TELLING, *own)) for key, value in arm.variables.items()]
    for text, words in seen:
        if word := next((word for word in words if mention(word, text)), None):
            shown = text.partition("=")[0]
            message = f'The agent can see "{word}" in {shown}, and could tell its arm by that.'
            yield warning(_CODE, name, message, "Give it a neutral name.")
