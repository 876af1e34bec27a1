"""Make Codex build the request of a recorded moment again, with one add-on changed.

Codex resumes the same copy in every arm, and the edit is made in the request that it builds. So it has no change to
announce, and the digest of that request before the edit shows that the arms differ by nothing else.
"""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.json import encode
from msgspec.structs import replace

from heeded.agents.codex import SYSTEM_FOLDER, get_config_folder, read_values
from heeded.agents.codex.launch import LAUNCH, PROFILE_FILE
from heeded.agents.codex.layout import LAYOUT
from heeded.agents.codex.resume_catalogs import (
    add_server,
    complete_catalog,
    edit_role,
    edit_skill_entry,
    get_skill_path,
    name_server,
    remove_server,
)
from heeded.agents.codex.resume_copy import END_MARK, RolloutCopy
from heeded.agents.codex.resume_instructions import (
    InstructionFiles,
    add_instructions,
    edit_instructions,
    match_line_ends,
)
from heeded.agents.codex.resume_reads import FileReadEditor
from heeded.agents.codex.resume_replies import append_reply, begin
from heeded.agents.codex.resume_requests import MomentRequest, is_main_request
from heeded.agents.codex.resume_rollouts import cut, list_answers
from heeded.agents.codex.settings import load_config
from heeded.agents.environment import UserEnvironment
from heeded.agents.jsonl import BAD_RECORD_ERRORS, OBJECT_DECODER, decode
from heeded.agents.launch import AgentInvocation
from heeded.agents.resume import (
    AddonContent,
    AgentResumer,
    PreparedResume,
    RestoredRequest,
    ResumeError,
    ResumeSpec,
)
from heeded.agents.settings_files import MAX_BYTES, as_dict
from heeded.model.events import SKILL_FILE
from heeded.shell.paths import resolve_path
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError
from heeded.util.text import split_names

_UNRECORDED_SETTINGS = split_names(
    "model_supports_reasoning_summaries model_verbosity tool_output_token_limit tools web_search"
)
_UNRECORDED_FEATURES = split_names("""
    code_mode code_mode_only default_mode_request_user_input defer_async_user_messaging defer_goal_tools
    exec_permission_approvals goals image_generation model_catalog_lookup multi_agent multi_agent_v2
    omit_skill_descriptions request_permissions_tool shell_tool sleep_tool standalone_web_search unified_exec
    unified_exec_tty view_image web_search_cached web_search_request
""")
"""These shape a request, and start nothing. Today's values stand in for the session's."""
_SWITCHED_OFF = split_names("""
    apps async_compaction daemon_auto_start enable_request_compression hooks memories plugins remote_plugin
    restored_history_prewarm shell_snapshot skill_mcp_dependency_install unbounded_connection_retries
""")
_SANDBOX_MODES = ("read-only", "workspace-write", "danger-full-access")
_SUMMARY = "model_reasoning_summary"
_NOBODY = UserEnvironment(Path(os.devnull), Path(os.devnull), parents=False)
_NO_LIMIT = 10**9
_PLACEHOLDER = "To be replaced."
_TYPED_SKILL = re.compile(r"(<skill>\n<name>(.*)</name>\n<path>(.*)</path>\n)((?s:.*?))\n?</skill>")


def prepare(spec: ResumeSpec) -> PreparedResume:
    moment = _ResumedMoment(spec)
    return PreparedResume(moment.write_files(), moment.restore)


class _ResumedMoment:
    def __init__(self, spec: ResumeSpec) -> None:
        self._copy = copy = RolloutCopy(spec.transcript)
        self._edit, recorded_model = spec.edit, copy.turn.get("model")
        self._run = replace(
            spec.run,
            model=spec.run.model or recorded_model,
            effort=spec.run.effort or copy.turn.get("effort"),
            wait_for_servers=False,
            trust_hooks=False,
        )
        self._has_new_model = recorded_model not in (None, self._run.model)
        self._user = _NOBODY
        if spec.user:
            self._user = replace(spec.user, project=Path(copy.cwd)) if os.path.isdir(copy.cwd) else spec.user
        self._budget = LAYOUT.budget(self._user)
        self._surroundings = spec.surroundings
        self._skills = self._list_stand_ins(
            "skill", () if copy.lists_context or copy.has_catalog else spec.surroundings
        )

    def _list_stand_ins(self, kind: str, surroundings: Sequence[AddonContent]) -> list[AddonContent]:
        """List the add-ons of a kind that Codex must find on disk. The edited one has the same text in every arm."""
        edit = self._edit if self._edit and self._edit.kind == kind else None
        others = [each for each in surroundings if each.kind == kind and not (edit and each.name == edit.name)]
        return [*others, *([replace(edit, description=_PLACEHOLDER)] if edit else [])]

    def write_files(self) -> AgentInvocation:
        import tomllib

        import tomlkit

        run, copy = self._run, self._copy
        usual = LAUNCH.invocation(run)
        profile_name = f".codex/{PROFILE_FILE}"
        profile = tomllib.loads(usual.files[profile_name])
        provider = profile["model_provider"]
        if copy.went_to_openai():
            profile["model_providers"][provider]["name"] = "OpenAI"
        profile["model_providers"][provider] |= {"request_max_retries": 0, "stream_max_retries": 0}
        files = {**usual.files, profile_name: tomlkit.dumps(profile)}
        files[".codex/config.toml"] = tomlkit.dumps(self._build_settings())
        for index, skill in enumerate(self._skills):
            fields = (json.dumps(text, ensure_ascii=False) for text in (skill.name[:64], skill.description or "."))
            files[f".agents/skills/{index}/{SKILL_FILE}"] = "---\nname: {}\ndescription: {}\n---\n".format(*fields)
        for index, role in enumerate(self._list_stand_ins("subagent", self._surroundings)):
            values = {"name": role.name, "description": role.description or ".", "developer_instructions": _PLACEHOLDER}
            files[f".codex/agents/{index}.toml"] = tomlkit.dumps(values)
        arguments = [each for each in usual.arguments[:-1] if each != "--trust" and "-bypass-" not in each]
        if not copy.is_new:
            rollout = run.home / f".codex/sessions/2026/01/01/rollout-2026-01-01T00-00-00-{copy.thread}.jsonl"
            rollout.parent.mkdir(parents=True, exist_ok=True)
            rollout.write_bytes(copy.render(provider, str(run.workspace), self._has_new_model))
            arguments += ["resume", copy.thread]
        invocation = replace(usual, arguments=[*arguments, "-"], stdin=END_MARK, files=files)
        invocation.write_files(run.home)
        return invocation

    def _build_settings(self) -> dict[str, Any]:
        today, turn, recorded = load_config(self._user), self._copy.turn, self._copy.settings
        settings = {key: value for key in sorted(_UNRECORDED_SETTINGS) if (value := today.get(key)) is not None}
        features = {key: today.get("features", key) for key in sorted(_UNRECORDED_FEATURES)}
        sandbox, approval = as_dict(turn.get("sandbox_policy")), turn.get("approval_policy")
        mode = sandbox.get("type") or sandbox.get("mode") or today.get("sandbox_mode") or "workspace-write"
        settings |= {
            "approval_policy": approval if approval == "never" or isinstance(approval, dict) else "on-request",
            "sandbox_mode": mode if mode in _SANDBOX_MODES else "danger-full-access",
            "sandbox_workspace_write": {"exclude_tmpdir_env_var": True},  # The request would name a trial's own folder.
            "model": None if self._run.model else today.get("model"),
            "model_reasoning_effort": today.get("model_reasoning_effort") if self._copy.is_new else None,
            _SUMMARY: recorded.get("reasoning_summary") if recorded else today.get(_SUMMARY),
            "service_tier": recorded.get("service_tier"),
            "model_auto_compact_token_limit": _NO_LIMIT,
            "model_context_window": None if self._skills[1:] else _NO_LIMIT,  # It also sets the catalog's room.
            "notify": [],
            "project_doc_max_bytes": 0,
            "project_root_markers": [],
            "skills": {"bundled": {"enabled": False}},
            "features": {key: value for key, value in features.items() if isinstance(value, bool)}
            | dict.fromkeys(sorted(_SWITCHED_OFF), False),
            "mcp_servers": self._build_servers(),
        }
        return {key: value for key, value in settings.items() if value is not None}

    def _build_servers(self) -> dict[str, Any]:
        """Switch off the machine's MCP servers, and name one that cannot start if the session had any.

        That alone gives the request the tools for servers' resources.
        """
        machine = as_dict(read_values(self._user.system / SYSTEM_FOLDER / "config.toml").get("mcp_servers"))
        servers: dict[str, Any] = {
            name: {"enabled": False, **{key: as_dict(fields)[key] for key in {"command", "url"} & set(as_dict(fields))}}
            for name, fields in machine.items()
        }
        if self._copy.servers or (self._edit and self._edit.kind == "mcp"):
            servers["heeded-stand-in"] = {"command": str(self._run.home / "no-such-program")}
        return servers

    def restore(self, data: bytes) -> RestoredRequest | None:
        try:
            body = decode(OBJECT_DECODER, self._restore_paths(data))
        except BAD_RECORD_ERRORS:
            raise ResumeError("Codex sent a request that is not JSON") from None
        if not is_main_request(body):
            return None
        request = MomentRequest(body, self._copy)
        self._complete(request)
        fingerprint = request.compute_digest()
        if self._edit:
            self._apply_edit(request, self._edit)
        return RestoredRequest(encode(request.body), fingerprint)

    def _restore_paths(self, data: bytes) -> bytes:
        home = "~" if self._user is _NOBODY else str(self._user.home)
        places = {self._run.workspace: self._copy.cwd, self._run.home: home}
        names = {str(form): name for place, name in places.items() for form in (place, place.resolve())}
        for fresh in sorted(names, key=len, reverse=True):
            data = data.replace(encode(fresh)[1:-1], encode(names[fresh])[1:-1])
        return data

    def _complete(self, request: MomentRequest) -> None:
        """Add what the transcript does not record, which is the same in every arm."""
        copy = self._copy
        if copy.is_new:
            add_instructions(request, self._describe_instructions())
            for part in request.find_parts("<skills_instructions>"):
                request.replace_part(part, None)  # It has the paths of the stand-ins.
        elif self._has_new_model or not request.has_recorded_tools():
            request.complete_tools(self._has_new_model)
        if not copy.lists_servers:
            today = {name_server(each.name) for each in self._surroundings if each.kind == "mcp"}
            for server in sorted(copy.servers | today):
                add_server(request, server)
        complete_catalog(request, self._skills, copy.cwd)

    def _describe_instructions(self) -> InstructionFiles:
        files = InstructionFiles(
            cwd=self._copy.cwd,
            config_folder=resolve_path(str(get_config_folder(self._user)), None, None),
            limit=self._budget.instruction_bytes or 0,
            others=(),
            is_current=self._copy.lists_context or self._copy.is_new,
        )
        edited = files.resolve(self._edit) if self._edit and self._edit.kind == "instructions" else None
        others = [each for each in self._surroundings if each.kind == "instructions" and files.resolve(each) != edited]
        return replace(files, others=others)

    def _apply_edit(self, request: MomentRequest, edit: AddonContent) -> None:
        if edit.kind == "instructions":
            self._edit_instructions(request, edit)
        elif edit.kind == "skill":
            self._edit_skill(request, edit)
        elif edit.kind == "subagent":
            edit_role(request, edit)
        elif edit.kind != "mcp":
            raise ResumeError(f"an add-on of the kind {edit.kind} cannot be changed in a replay")
        elif not add_server(request, name_server(edit.name)):
            raise ResumeError("its transcript does not hold the server's tools")
        elif edit.is_removed:
            remove_server(request, name_server(edit.name))

    def _edit_instructions(self, request: MomentRequest, edit: AddonContent) -> None:
        new, files = "" if edit.is_removed else edit.text, self._describe_instructions()
        if new is not None:
            path = str(files.resolve(edit))
            files = replace(files, own_text=self._read_file(path))
            old_texts = edit_instructions(request, replace(edit, text=new), files)
            FileReadEditor([path], new, [*old_texts, files.own_text]).edit(request, self._copy.cwd)

    def _edit_skill(self, request: MomentRequest, edit: AddonContent) -> None:
        path = edit_skill_entry(request, edit, self._copy.cwd, self._budget.catalog or 0)
        new = "" if edit.is_removed else edit.text
        if new is None:
            return
        typed = _edit_typed_skills(request, edit.name, path, new)
        start = re.compile(rf"""^name: ["']?{re.escape(edit.name.rpartition(":")[2])}["']?\r?$""", re.MULTILINE)
        paths = [path, get_skill_path(edit, self._copy.cwd)]
        reads = FileReadEditor(paths, new, [*typed, edit.recorded_text or "", *map(self._read_file, paths)], start)
        reads.edit(request, self._copy.cwd)
        if edit.recorded_text and not (typed or reads.has_edited):
            raise ResumeError("the skill's text was no longer in the model's context")

    def _read_file(self, path: str) -> str:
        """Return today's text of the edited file. It only helps to recognise the old one, and is never sent."""
        try:
            return read_text(Path(path), MAX_BYTES) if self._user is not _NOBODY else ""
        except (OSError, ValueError, HeededError):
            return ""


def _edit_typed_skills(request: MomentRequest, name: str, path: str, new: str) -> list[str]:
    """Edit each copy of a skill that Codex inserted for a typed `$name`, and return their old texts."""
    replaced = []
    for part in request.find_parts("<skill>"):
        found = _TYPED_SKILL.fullmatch(part.text)
        if found and (found[2] == name or found[3] == path):
            request.replace_part(part, f"{found[1]}{match_line_ends(new, found[4])}\n</skill>" if new else None)
            replaced.append(found[4])
    return replaced


RESUMER = AgentResumer(list_answers=list_answers, cut=cut, append_reply=append_reply, prepare=prepare, begin=begin)
