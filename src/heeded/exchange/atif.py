"""A session as an ATIF trajectory. ATIF refuses unknown keys, so what is heeded's own stands under `extra`."""

import shlex
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from heeded.evidence.records import Tokens
from heeded.exchange.outline import Outline, Step, TurnOutline
from heeded.exchange.portable_sessions import FIELD

_NOTES = (
    "Written by heeded. The tool calls are those that reached an add-on, under heeded's names for the actions. "
    "Each turn's tokens, with its subagents', stand on its last step."
)


def trajectory(outline: Outline) -> dict[str, Any]:
    session, portable = outline.session, outline.portable()
    steps = [step for outlined in outline.turns() for step in _turn(outline, outlined)]
    steps = steps or [{"source": "system", "message": ""}]
    totals = {f"total_{name}": count for name, count in _counts(session.tokens).items()}
    agent = {
        "name": session.agent,
        "version": session.agent_version or "unknown",
        "model_name": session.models[0] if len(session.models) == 1 else None,
        "extra": {"cwd": session.project} if session.project else None,
    }
    return _known(
        schema_version="ATIF-v1.8",
        extra=portable and {FIELD: portable},
        session_id=session.id,
        agent=_known(**agent),
        notes=_NOTES,
        steps=[{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        final_metrics=totals | {"total_steps": len(steps)},
    )


def _known(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _stamp(time: datetime | None) -> str | None:
    return time.isoformat() if time else None


def _counts(tokens: Tokens | None) -> dict[str, int]:
    if tokens is None:
        return {}
    prompt = tokens.input + tokens.cache_read + tokens.cache_write
    return {"prompt_tokens": prompt, "cached_tokens": tokens.cache_read, "completion_tokens": tokens.output}


def _turn(outline: Outline, outlined: TurnOutline) -> Iterator[dict[str, Any]]:
    turn = outlined.turn
    if turn.request:
        yield _known(source="user", timestamp=_stamp(turn.request.time), message=outline.quote(turn.request) or "")
    acts = [_call(outline, step) for step in outlined.steps]
    completed = turn.ending == "completed"
    if completed or (outlined.tokens and not acts):
        time = turn.end.time if turn.end else None
        reply = outline.quote(turn.end) if completed else None
        acts.append(_known(source="agent", timestamp=_stamp(time), message=reply or ""))
    if acts:
        acts[-1].setdefault("extra", {})["heeded.ending"] = turn.ending
    if outlined.tokens:
        written = {"cache_creation_input_tokens": outlined.tokens.cache_write}
        acts[-1]["metrics"] = {**_counts(outlined.tokens), "extra": written}
    yield from acts


def _call(outline: Outline, step: Step) -> dict[str, Any]:
    run, resource = step.run, step.resource
    arguments = {} if resource else {"name": run.addon}
    if resource and run.kind == "skill":
        path = f"{run.folder or run.addon}/{resource.path}"
        arguments = {"path": path} if resource.action == "read" else {"command": shlex.quote(path)}
    facts = _known(attempt_status=step.status, exit_code=resource and resource.exit_code)
    about = {name: getattr(run, name) for name in ("id", "kind", "addon", "trigger", "actor", "status", "broke_at")}
    return _known(
        source="agent",
        timestamp=_stamp(step.time),
        message="",
        tool_calls=[{"tool_call_id": step.id, "function_name": step.tool, "arguments": arguments}],
        observation={"results": [{"source_call_id": step.id, "extra": facts}]},
        extra={"heeded.run": about | _known(outcomes=outline.outcomes_of(run) or None)},
    )
