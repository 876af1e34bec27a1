"""How to make an agent's CLI build the request of a recorded moment again, with one add-on changed.

An agent defines `RESUMER` in its `resume.py` only if its CLI can resume a copy of a transcript.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import AgentInvocation, AgentToolUse, HeadlessRunSpec
from heeded.model.vocabulary import AddonKind


class ResumeError(Exception):
    """A moment cannot be replayed faithfully. The message says why, and quotes nothing from the session."""


class RecordedAnswer(Struct, frozen=True, kw_only=True):
    """One answer of the model to the main agent, in a transcript."""

    line: int
    """Its first line, counted from 1. The moment is all that comes before."""
    end_line: int
    """The last line of the answer and of its calls' results."""
    opens_turn: bool = False
    model: str | None = None
    effort: str | None = None
    context_tokens: int = 0
    """The size of its request, as recorded or else estimated."""
    provider: str = ""
    """Who received the request: a `VendorName` for a vendor's own API, and otherwise the agent's name for it."""
    went_direct: bool = False
    """Whether the transcript shows that the request went straight to the vendor, and so through no proxy."""
    is_exact: bool = False
    """Whether the transcript holds the whole request. If not, today's CLI supplies the rest."""


class AddonContent(Struct, frozen=True, kw_only=True):
    """What an add-on puts into a request."""

    kind: AddonKind
    name: str
    path: str | None = None
    """Its file, as the session knew it or would have."""
    text: str | None = None
    """The whole of an instruction file, or a skill's whole `SKILL.md`. None leaves the recorded text."""
    description: str | None = None
    """The catalog entry of a skill or subagent. None leaves the recorded one."""
    is_removed: bool = False
    recorded_text: str | None = None
    """The text that it had in the session, where known. It shows which part of a joined text is this file's."""


class ModelReply(Struct, frozen=True):
    """What the model answered in a replay. With no calls, it ended its turn."""

    text: str = ""
    calls: tuple[AgentToolUse, ...] = ()


class ResumeSpec(Struct, frozen=True, kw_only=True):
    run: HeadlessRunSpec
    """Its home and workspace are fresh folders, which are never at the session's own paths. `prompt` is a filler."""
    transcript: bytes
    """A result of `AgentResumer.cut`."""
    edit: AddonContent | None
    front_matter: Mapping[str, Any] = {}
    """The fields at the top of the edit's text, some of which shape its catalog entry."""
    surroundings: Sequence[AddonContent] = ()
    """Today's other add-ons. They stand in only for the kinds that the transcript does not record."""
    user: UserEnvironment | None = None
    """The user's own set-up, which is only read. It gives the settings that shape a request and are not recorded."""


class RestoredRequest(Struct, frozen=True):
    body: bytes
    """The moment's request: the CLI's own, without the filler, and with the session's paths."""
    fingerprint: str
    """The digest of all but the edited add-on's own text, ids and cache marks. A moment's arms must agree in it."""
    differs_from_record: bool = False
    """Whether the transcript has a digest of the request, and the request does not match it even without the edit."""


class PreparedResume(Struct, frozen=True):
    invocation: AgentInvocation
    restore: Callable[[bytes], RestoredRequest | None]
    """Takes a request of the CLI. Returns None for one on the side, such as for a title.

    Raises `ResumeError` if the request lacks the edit, holds the old text too, or does not end at the moment.
    """


class AgentResumer(Struct, frozen=True, kw_only=True):
    """Each function may raise `ResumeError`. None of them changes the transcript that it reads."""

    list_answers: Callable[[Path], list[RecordedAnswer]]
    """Lists the answers in a main session's transcript that can be replayed, in order."""
    cut: Callable[[Path, int], bytes]
    """Returns a transcript that needs no other file, and ends just before this line or else at the end."""
    append_reply: Callable[[bytes, ModelReply], bytes]
    """Adds a reply to a cut transcript as the agent would have recorded it, had each call succeeded."""
    prepare: Callable[[ResumeSpec], PreparedResume]
    """Writes the edited copy, and whatever else the CLI must find, into the home and the workspace."""
    begin: Callable[[str, str], bytes] | None = None
    """Takes a prompt and a project folder, and returns a cut transcript that holds nothing but that first prompt."""
