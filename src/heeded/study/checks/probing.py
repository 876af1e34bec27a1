"""Probes an arm: launches it on a task as a trial would, against a scripted model that gives a minimal answer.

Tasks share a probe if they are alike in everything that could change what the model receives. Two arms' first requests
are compared after masking what changes from run to run.
"""

import glob
import os
import re
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.kinds import KINDS
from heeded.addons.source_kinds import is_loaded_automatically
from heeded.agents import get_agent
from heeded.model.events import SKILL_FILE
from heeded.model.results import AddonDelivery
from heeded.probe.capture import format_output_tail
from heeded.probe.delivery import get_request_reader, judge_delivery
from heeded.sandbox.api_formats.conversation import ApiRequest
from heeded.sandbox.backend import WORKSPACE, SandboxMount, describe_ending
from heeded.sandbox.script import ModelScript, ScriptStep
from heeded.shell.analysis import list_command_scripts
from heeded.study.checks.installation import check_installed_addons
from heeded.study.spec.digests import digest_listing
from heeded.study.spec.records import CheckItem, StudyTreatment
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.trial.delivery import ArmDelivery, judge_arm_delivery
from heeded.study.trial.launch import (
    AgentLaunchRecord,
    LaunchRequest,
    WorkspaceAddon,
    launch_agent,
    list_workspace_addons,
)
from heeded.study.trial.leaks import (
    MIN_DISTINCTIVE_LENGTH,
    build_search_text,
    measure_overlap,
    normalize_letters,
    split_sentences,
)
from heeded.study.trial.path_rules import list_trigger_files
from heeded.study.workspace.addons import StudyAddon, load_addons, read_addon_text
from heeded.study.workspace.arms import compute_contrast, list_addon_paths, resolve_contrast_imports
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.records import ArmContrast, PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime
from heeded.study.workspace.trees import open_scratch_folder
from heeded.util.bounded_reads import hash_file
from heeded.util.digests import compute_version
from heeded.util.errors import HeededError

_MAX_DIFF_LINES, _MAX_DIFF_LINE_CHARS = 400, 300
_VARYING = re.compile(
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"  # a session's id
    r"|\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?"  # the time
    r"|(?<=127\.0\.0\.1:)\d+"
    r"|(?<=cch=)\w+",
)
_QUOTED_NAME_LIST = re.compile(r"""(['"])[\w:.-]+\1(?:, ?\1[\w:.-]+\1)+""")
"""Gemini CLI lists its skills within a line, in any order."""
_COMMIT = re.compile(r"^(\s*)[0-9a-f]{7,40}(?= )")


def normalize_request_lines(request: ApiRequest, places: Iterable[str] = ()) -> list[str]:
    """Return a request as lines, with everything that varies from run to run masked.

    `places` are this run's own folders, which appear in requests when there is no sandbox.
    """
    asked = f"model {request.model}, effort {request.effort or 'not set'}"
    texts = [asked, request.system, *(text for message in request.messages for text in message.texts)]
    for tool in request.tools:
        schema = msgspec.json.encode(tool.parameters, order="sorted").decode() if tool.parameters else ""
        texts += [f"tool {tool.name}", tool.description, schema]
    text = "\n".join(texts)
    text = _QUOTED_NAME_LIST.sub(lambda names: ", ".join(sorted(map(str.strip, names[0].split(",")))), text)
    for place in places:
        text = text.replace(place, "*")
    return [_COMMIT.sub(r"\1*", line).strip() for line in _VARYING.sub("*", text).splitlines() if line.strip()]


def diff_request_lines(control: Sequence[str], arm: Sequence[str]) -> list[str]:
    """Return the lines that only one of the requests has, marked `-` or `+`.

    Order is ignored, since agents list files in any order.
    """
    return [
        *(f"- {line}" for line in _subtract_lines(control, arm)),
        *(f"+ {line}" for line in _subtract_lines(arm, control)),
    ]


def abridge_diff(lines: Sequence[str]) -> tuple[str, ...]:
    kept = [
        line if len(line) <= _MAX_DIFF_LINE_CHARS else f"{line[:_MAX_DIFF_LINE_CHARS]}..."
        for line in lines[:_MAX_DIFF_LINES]
    ]
    return (*kept, f"and {len(lines) - len(kept):,} more lines") if len(kept) < len(lines) else tuple(kept)


def _subtract_lines(lines: Sequence[str], others: Sequence[str]) -> Iterator[str]:
    left = Counter(others)
    for line in lines:
        left[line] -= 1
        if left[line] < 0:
            yield line


_PROBE_TIMEOUT_SECONDS = 120


class ArmProbeResult(Struct, frozen=True, kw_only=True):
    """What one probe of an arm on a task observed. If `trouble` is set, the other fields may be empty."""

    task: str
    arm: str
    trouble: str | None = None
    was_launched: bool = False
    treatments: tuple[StudyTreatment, ...] = ()
    contrast: ArmContrast | None = None
    """None if the arm could not be installed."""
    installed: Sequence[CheckItem] = ()
    """The results of checking the arm's installed add-ons, before any launch."""
    on_disk: Sequence[WorkspaceAddon] = ()
    arrivals: Sequence[AddonDelivery] = ()
    """One for each add-on on disk, if a known agent sent a request."""
    delivery: ArmDelivery | None = None
    request: ApiRequest | None = None
    helper_first: bool = False
    lines: Sequence[str] = ()
    foreign_addons: Sequence[str] = ()
    """Other arms' add-ons that are in a `command` agent's workspace."""


def is_treatment(addon: WorkspaceAddon, treatments: Sequence[StudyTreatment]) -> bool:
    keys = {("plugin", addon.plugin), *((addon.subject.kind, name) for name in addon.names)}
    return any(treatment.key in keys for treatment in treatments)


def probe_arm(
    study: Study, task: StudyTask, arm: str, runtime: StudyRuntime, advice: str | None = None
) -> ArmProbeResult:
    """Prepare and launch one arm on one task. An error is returned as the result's `trouble`."""
    try:
        with open_scratch_folder() as scratch:
            return _probe_workspace(
                study, task, arm, runtime, replace(prepare_workspace(study, task, arm, runtime, scratch), advice=advice)
            )
    except HeededError as error:
        return ArmProbeResult(task=task.name, arm=arm, trouble=str(error))


def launch_with_script(
    study: Study, arm: str, runtime: StudyRuntime, prepared: PreparedWorkspace, script: ModelScript
) -> AgentLaunchRecord:
    timeout: float = _PROBE_TIMEOUT_SECONDS
    if runtime.agent is None:
        timeout = min(timeout, prepared.task.spec.agent_timeout or study.spec.agent.timeout)
    request = LaunchRequest(
        arm=arm, prepared=prepared, prompt=prepared.prompt, upstream=script, timeout=timeout, state=secrets.token_hex(8)
    )
    return launch_agent(_drop_services_without_keys(study, runtime.variables), runtime, request)


def _probe_workspace(
    study: Study, task: StudyTask, arm: str, runtime: StudyRuntime, prepared: PreparedWorkspace
) -> ArmProbeResult:
    on_disk = list_workspace_addons(study, runtime, prepared)
    probed = ArmProbeResult(
        task=task.name,
        arm=arm,
        treatments=prepared.treatments,
        contrast=prepared.contrast,
        installed=list(check_installed_addons(study, arm, prepared)),
        on_disk=on_disk,
    )
    if runtime.agent is None:
        probed = replace(
            probed, foreign_addons=_find_foreign_addons(prepared, is_observed=study.spec.model is not None)
        )
    if runtime.agent is None and study.spec.model is None:
        return probed
    triggers = list_trigger_files(prepared.contrast.present, prepared) if runtime.agent else []
    top = runtime.backend.locate_mount(SandboxMount(prepared.workspace, WORKSPACE))
    script = ModelScript(tuple(ScriptStep(read=str(top / name)) for name in triggers))
    launched = launch_with_script(study, arm, runtime, prepared, script)
    if not launched.requests:
        return replace(probed, was_launched=True, trouble=_describe_missing_request(launched))
    first_call = next(call for call in launched.calls if call.kind == "generate")
    arrivals = []
    if runtime.agent:
        reader = get_request_reader(get_agent(study.spec.agent.name))
        arrivals = judge_delivery(reader, [each.subject for each in on_disk], launched.requests)
    return replace(
        probed,
        was_launched=True,
        arrivals=arrivals,
        delivery=judge_arm_delivery(study, arm, runtime, prepared, launched, triggered=bool(triggers)),
        request=launched.requests[0],
        helper_first=not runtime.agent and first_call.id != launched.captured[0].call,
        lines=normalize_request_lines(launched.requests[0], map(str, (prepared.workspace, prepared.home))),
    )


def _find_foreign_addons(prepared: PreparedWorkspace, *, is_observed: bool) -> list[str]:
    """Find other arms' add-ons in a `command` agent's workspace.

    If no request can be observed, a copy of their text counts in any file that the program is likely to read.
    """
    workspace = prepared.workspace
    absent = [addon for addon in prepared.contrast.absent if not addon.treatment.generated]
    places = ((addon, workspace / addon.treatment.name) for addon in absent)
    found = [
        path.name
        for addon, path in places
        if path.exists() and any(there.content == addon.content for there in load_addons(None, path))
    ]
    if found or is_observed or not absent:
        return found
    declared = build_search_text(text for addon in prepared.contrast.present for text in addon.texts)
    for name in sorted(prepared.tracked):
        path = workspace / name
        is_likely = (
            path.name == SKILL_FILE or is_loaded_automatically(path) or ("/" not in name and name.endswith(".md"))
        )
        if is_likely and path.is_file() and path.resolve().is_relative_to(workspace):
            text = build_search_text([read_addon_text(path)])
            if any(
                measure_overlap(one, b"", text, declared + build_search_text(one.stand_in)) == "most" for one in absent
            ):
                found.append(name)
    return found


def _drop_services_without_keys(study: Study, variables: Mapping[str, str]) -> Study:
    """Drop the services whose key is not set, since a check must work without keys."""
    services = study.spec.services.items()
    usable = {name: each for name, each in services if not each.key_env or variables.get(each.key_env, "").strip()}
    return replace(study, spec=replace(study.spec, services=usable))


def _describe_missing_request(launched: AgentLaunchRecord) -> str:
    result = launched.result
    how = describe_ending(result.ending, result.status)
    return (
        f"The agent {how} before it sent a request to its "
        f"model.{format_output_tail(result.stderr.strip() or result.stdout)}"
    )


_AGENT_SETTINGS_PATTERNS = (".*/settings*.json", ".*/config.toml", ".*ignore", "opencode.json*")
"""Files that can change which add-ons an agent reads."""
_MAX_SAMPLES, _MAX_SAMPLES_PER_TEXT = 200, 16
_MAX_SEARCHED_BYTES = 2**20


def digest_delivery_inputs(study: Study, runtime: StudyRuntime, bare: PreparedWorkspace) -> str:
    """Digest everything in a task that could change how an arm is delivered."""
    if runtime.agent is None:
        return bare.task.name  # Nothing tells which files such a program reads.
    workspace, on_disk = bare.workspace, list_workspace_addons(study, runtime, bare)
    contrasts = (
        resolve_contrast_imports(study, compute_contrast(study, arm, bare.task), workspace, bare.home)
        for arm in study.spec.arms
    )
    treatments = [addon for each in contrasts for addon in each.present if not addon.treatment.generated]
    listing = [(subject.shown, f"{version} {subject.text}") for subject, _, version, _ in on_disk]
    listing += [(addon.place, f"{addon.content} {bool(list_trigger_files([addon], bare))}") for addon in treatments]
    listing += [(each.name, compute_version(ascii(each.text))) for addon in treatments for each in addon.imports]
    listing += [(path.name, os.readlink(path)) for path in workspace.iterdir() if path.is_symlink()]
    commands = [each.subject.text for each in on_disk if KINDS[each.subject.kind].is_settings_entry]
    commands += [addon.text for addon in treatments if KINDS[addon.treatment.kind].is_settings_entry]
    names = [glob.escape(path.name) for path in list_addon_paths(study)]
    scripts = (glob.escape(script) for command in commands for script in list_command_scripts(command))
    patterns = (*_AGENT_SETTINGS_PATTERNS, *names, *(f"{name}/{SKILL_FILE}" for name in names), *scripts)
    files = (path for pattern in patterns for path in workspace.glob(pattern) if path.is_file())
    listing += [(str(path.relative_to(workspace)), hash_file(path)) for path in files]
    return digest_listing([*listing, *_find_treatment_copies(bare, treatments)])


def _find_treatment_copies(bare: PreparedWorkspace, treatments: Sequence[StudyAddon]) -> Iterator[tuple[str, str]]:
    """Find the prompt and the files that contain part of a treatment.

    A hook or a setting can send any file to the model.
    """
    texts, prompt = list(dict.fromkeys(text for addon in treatments for text in addon.texts)), bare.task.instruction
    each = max(1, min(_MAX_SAMPLES_PER_TEXT, _MAX_SAMPLES // max(1, len(texts))))
    distinctive = (
        [one for one in found if len(one) >= MIN_DISTINCTIVE_LENGTH] or found for found in map(split_sentences, texts)
    )
    samples = [sample for found in distinctive for sample in found[:: len(found) // each + 1]]

    def find_samples(text: str | bytes) -> list[int]:
        content = normalize_letters(text)
        return [number for number, sample in enumerate(samples) if sample in content]

    yield "", str(find_samples(prompt))
    for name, size in bare.sizes.items() if samples else ():
        path = Path(bare.workspace, name)
        if (
            size <= _MAX_SEARCHED_BYTES
            and path.is_file()
            and not path.is_symlink()
            and (matches := find_samples(path.read_bytes()))
        ):
            yield name, f"{matches} {name in prompt}"  # An agent attaches a file that the prompt names with an @.
