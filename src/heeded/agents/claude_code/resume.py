"""Make Claude Code build the request of a recorded moment again, with one add-on changed.

`resume_copy.py` makes the copy that the CLI resumes, and `resume_request.py` restores the request that it builds.
"""

import json

from msgspec.structs import replace

from heeded.agents.claude_code.launch import LAUNCH
from heeded.agents.claude_code.resume_catalogs import edit_server, edit_skill, edit_subagent
from heeded.agents.claude_code.resume_copy import ConversationCopy
from heeded.agents.claude_code.resume_instructions import edit_instructions
from heeded.agents.claude_code.resume_opening import complete_opening, rename_model
from heeded.agents.claude_code.resume_request import RequestRestorer
from heeded.agents.claude_code.resume_rows import append_reply, begin_transcript, cut_transcript, list_answers
from heeded.agents.resume import AgentResumer, PreparedResume, ResumeError, ResumeSpec
from heeded.agents.settings_files import as_dict, as_strings

_COPY_FILE = "moment.jsonl"
_USUAL_WINDOW = 200_000
_SEARCH_TOOLS = ("Glob", "Grep")
"""Older versions always had them, and today's offers them only if they are asked for."""
_OWN_BETAS = ("oauth-", "claude-code-", "interleaved-thinking-", "context-management-", "effort-")
"""The CLI adds these itself, by the login and the model."""
_ARGUMENTS = (
    "--no-session-persistence",
    "--permission-mode=dontAsk",
    # The fresh folders may lie below the user's own, where the CLI would look for settings, hooks and servers.
    "--setting-sources=",
    "--strict-mcp-config",
    f"--settings={json.dumps({'disableAllHooks': True})}",
)
_VARIABLES = {
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
    "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "DISABLE_COMPACT": "1",
}


def prepare_resume(spec: ResumeSpec) -> PreparedResume:
    copy, edit = ConversationCopy(spec.transcript), spec.edit
    model = spec.run.model or copy.model
    is_same_model = copy.model in (None, model)
    listed = (edit.kind, edit.name) if edit and edit.kind != "instructions" else None
    others = [each for each in spec.surroundings if (each.kind, each.name) != listed]
    borrowed = complete_opening(copy, others)
    if not is_same_model:
        copy.drop_thinking()
        borrowed |= rename_model(copy)
    if edit:
        match edit.kind:
            case "instructions":
                edit_instructions(copy, edit)
            case "skill":
                edit_skill(copy, edit, spec.front_matter)
            case "subagent":
                edit_subagent(copy, edit, spec.front_matter)
            case "mcp":
                edit_server(copy, edit)
            case _:
                raise ResumeError(f"a replay cannot change an add-on of the kind {edit.kind}")
    needs_room = model and is_same_model and copy.largest_request > _USUAL_WINDOW
    settings = copy.record.settings if copy.record and is_same_model else {}
    effort = spec.run.effort or as_dict(settings.get("output_config")).get("effort")
    run = replace(spec.run, model=f"{model}[1m]" if needs_room else model, effort=effort, wait_for_servers=False)
    usual = LAUNCH.invocation(run)
    variables = usual.variables | _VARIABLES
    if betas := [beta for beta in as_strings(settings.get("betas")) if not beta.startswith(_OWN_BETAS)]:
        variables["ANTHROPIC_BETAS"] = ",".join(betas)  # The recorded tools and settings may need them.
    arguments = [each for each in usual.arguments if not each.startswith("--permission-mode")]
    if any(block.get("name") in _SEARCH_TOOLS for _, block in copy.iter_blocks("tool_use")):
        arguments.append(f"--allowedTools={','.join(_SEARCH_TOOLS)}")
    invocation = replace(
        usual,
        arguments=[*arguments, *_ARGUMENTS, f"--resume={spec.run.home / _COPY_FILE}"],
        variables=variables,
        files={**usual.files, _COPY_FILE: copy.render(str(spec.run.workspace), model).decode()},
    )
    return PreparedResume(invocation, RequestRestorer(spec, copy, borrowed, is_same_model))


RESUMER = AgentResumer(
    list_answers=list_answers,
    cut=cut_transcript,
    append_reply=append_reply,
    prepare=prepare_resume,
    begin=begin_transcript,
)
