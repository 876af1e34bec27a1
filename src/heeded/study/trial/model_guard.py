"""Makes sure that the main agent uses the registered model.

Subagents and helpers may use any model, and are only recorded.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from heeded.cost.list_prices import strip_snapshot
from heeded.sandbox.api_formats.conversation import ApiRequest
from heeded.sandbox.gateway import GatewayCall
from heeded.study.spec.records import EndingCause, ValidityFlag

_ALIAS = re.compile(r"(?:@(?!\d{8}$).*|[:-]latest|\[\w+\])$")


class RequiredModel(NamedTuple):
    """The model and effort that the main agent must ask for. If `model` is None, the first call sets it."""

    model: str | None
    effort: str | None
    has_side_calls: bool
    """A known agent asks for titles and summaries without tools, often of a smaller model."""
    agent_chooses: bool = False
    """The study leaves the model to the agent, so `model` is only what the check saw."""
    helper_first: bool = False
    """The check saw a `command` ask another model before the named one."""
    prompt: str = ""

    @property
    def is_named_for_command(self) -> bool:
        return bool(self.model) and not (self.has_side_calls or self.agent_chooses)

    def is_conversation(self, call: GatewayCall) -> bool:
        return call.kind == "generate" and bool(call.offers_tools or not self.has_side_calls)


class ModelGuard:
    """Tracks which of a trial's calls are the main agent's, and checks their model.

    The main agent is the one whose conversation began first. A `command` agent may call helpers before that, so its
    main agent is the first to ask for the model that the study names.
    """

    def __init__(self, required: RequiredModel) -> None:
        self.required = required
        self._openings: list[list[str]] = []
        self._tools: set[str] = set()
        self._helper_calls: set[str] = set()
        self._instructions = ""
        self._early_helpers: list[tuple[list[str], str]] = []
        self._swapped_from: str | None = None
        self._answered_helper: str | None = None
        self._was_asked = False
        self._last: GatewayCall | None = None
        self._was_answered = self._was_refused = False
        self._changes: dict[str | None, str] = {}

    def observe_request(self, call_id: str, request: ApiRequest | None) -> None:
        """Record whether a call is the main agent's or a helper's, before it is checked.

        An unreadable request counts as the main agent's.
        """
        if request is None:
            return
        before_answer = list(takewhile(lambda message: message.role != "assistant", request.messages))
        opening = [message.text for message in before_answer if message.role == "user"]
        tools = {tool.name for tool in request.tools}
        instructions = request.system + "".join(message.text for message in before_answer if message.role == "system")
        has_history = len(before_answer) < len(request.messages)
        may_be_helper = self.required.is_named_for_command and request.model != self.required.model
        # Unless the check saw a helper come first, a first call that takes up the task is the main agent's.
        takes_up_task = bool(tools) or any(self.required.prompt.strip() in text for text in opening)
        is_early = not (self._openings or self._was_asked)
        if may_be_helper and is_early and (self.required.helper_first or not takes_up_task):
            self._early_helpers.append((opening, request.model))
            self._helper_calls.add(call_id)
        elif not self._openings:
            self._openings, self._tools, self._instructions = [opening], tools, instructions
            if has_history:
                self._swapped_from = next((model for known, model in self._early_helpers if known == opening), None)
        elif may_be_helper and not has_history and not tools and instructions not in ("", self._instructions):
            self._helper_calls.add(call_id)  # Such as a title for the very prompt that the main agent got.
        elif not any(opening[: len(known)] == known for known in self._openings):
            # A compaction replaces the opening, and the main agent goes on with its tools and its model.
            asks_alike = request.model == self.required.model and self.required.effort in (None, request.effort)
            if asks_alike and tools == self._tools:
                self._openings.append(opening)
            else:
                self._helper_calls.add(call_id)

    def is_main(self, call: GatewayCall) -> bool:
        return self.required.is_conversation(call) and not call.from_subagent and call.id not in self._helper_calls

    def check_call(self, call: GatewayCall) -> tuple[EndingCause, str] | None:
        """Return the cause and the reason why the call may not be forwarded, or None if it may."""
        if not self.is_main(call):
            return None
        self._was_asked = True
        if self._swapped_from:
            return "wrong_model", _describe_wrong_request(self._swapped_from, self.required.model)
        self.required = required = self.required._replace(model=self.required.model or call.model)
        if call.model != required.model:
            reason = self._changes.get(call.model) or self._find_reason_to_change()
            if reason:
                self._changes[call.model] = reason
                return None
            asked, due = call.model, required.model
        elif required.effort and call.effort != required.effort:
            asked, due = f"the effort {call.effort}" if call.effort else "no effort", required.effort
        else:
            return None
        if self._last and self._last.ending != "completed":
            return "provider_error", f"The provider failed, and the agent fell back on {asked}."
        return "wrong_model", _describe_wrong_request(asked, due)

    def describe_missing_model(self) -> str | None:
        """Describe the problem if helpers were answered and the main agent never made a call."""
        if self._early_helpers and self._answered_helper and not self._was_asked:
            return _describe_wrong_request(self._answered_helper, self.required.model)
        return None

    def select_main_calls(self, calls: Sequence[GatewayCall]) -> list[GatewayCall]:
        """Select the main agent's calls.

        If no model is named, a `command` agent's helpers cannot be told apart, and are included.
        """
        is_unknown = self.required.agent_chooses and not self.required.has_side_calls
        return list(filter(self.required.is_conversation if is_unknown else self.is_main, calls))

    def settle(self, call: GatewayCall) -> None:
        if call.id in self._helper_calls and call.ending == "completed":
            self._answered_helper = call.model
        if self.is_main(call) and call.ending != "abandoned":
            self._last = call
            self._was_answered |= call.ending == "completed"
            self._was_refused |= call.stop_reason in ("refusal", "content_filter")

    def flag_answers(self, calls: Sequence[GatewayCall], named: bool) -> Iterator[ValidityFlag]:
        """Yield validity flags for the answers. The answering model's name is checked only if the study `named` one."""
        answered = [call for call in calls if call.kind == "generate" and call.ending == "completed"]
        signs = sorted({sign for call in answered for sign in call.cache_signs})
        if signs:
            yield ValidityFlag(
                "cache_answered", f"A cache seems to have answered in place of the model: {', '.join(signs)}."
            )
        held = [call for call in answered if named and self._must_match_name(call)]
        if any(not call.model_answered for call in held):
            yield ValidityFlag("no_call_evidence", "An answer does not say which model gave it.")
        difference = next(filter(None, map(_describe_answer_mismatch, held)), None)
        if difference:
            yield ValidityFlag("wrong_model", difference)
        for model, reason in self._changes.items():
            yield ValidityFlag(
                "model_changed", f"The main agent used {model} in place of {self.required.model}, {reason}."
            )

    def _must_match_name(self, call: GatewayCall) -> bool:
        return self.is_main(call) or (self.required.is_conversation(call) and call.model == self.required.model)

    def _find_reason_to_change(self) -> str | None:
        """Return an acceptable reason for the main agent to switch models, or None.

        A spent quota or a model that never answered is not acceptable, since every trial could then run on the
        substitute.
        """
        last = self._last
        if last and last.ending in ("quota", "rate_limited"):
            return None
        if self._was_refused:
            return "after a refusal"
        if last and last.ending != "completed":
            return "after an error of the provider" if self._was_answered else None
        return "by its own choice" if self.required.agent_chooses else None


def is_same_model(asked: str, answered: str) -> bool:
    """Return whether two names mean one model.

    Providers may answer with a vendor prefix, or with the dated snapshot behind an alias.
    """
    one, other = (_ALIAS.sub("", name.lower().rpartition("/")[2]) for name in (asked, answered))
    return one in (other, strip_snapshot(other)) or strip_snapshot(one) == other


def _describe_wrong_request(asked: str | None, due: str | None) -> str:
    return f"The agent asked for {asked}, not {due}. Set it to use only the registered one."


def _describe_answer_mismatch(call: GatewayCall) -> str | None:
    if call.model and call.model_answered and not is_same_model(call.model, call.model_answered):
        return f"{call.model_answered} answered a call for {call.model}."
    if call.effort and call.effort_answered not in (None, call.effort):
        return f"A call for the effort {call.effort} was answered with {call.effort_answered}."
    return None
