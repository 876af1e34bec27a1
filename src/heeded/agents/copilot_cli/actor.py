"""The turns, tool calls and skills of one actor."""

from functools import partial

from msgspec.structs import replace

from heeded.agents.copilot_cli import calls, context, rows
from heeded.agents.reading import Reading
from heeded.agents.turns import Turns
from heeded.evidence.calls import Call, Passage, Result, ShellCall, Voice
from heeded.evidence.events import Activation, Loaded, McpCall, Track
from heeded.evidence.versions import version_of
from heeded.evidence.vocabulary import MAIN

_NOT_THE_USER = ("agent-", "instruction", "skill-", "system")


class Actor:
    def __init__(self, track: Track, reading: Reading) -> None:
        self.track = track
        self.turns = Turns(track)
        self._reading = reading
        self._pending: dict[str, list[Call | Activation | McpCall]] = {}
        self._background: dict[str, ShellCall] = {}
        self._shell_reads: set[str] = set()
        self._typed: list[Activation | Loaded] = []
        self._shown: set[str] = set()
        self._latest_catalog: str | None = None
        self._latest_load: str | None = None
        self.asked: set[str] = set()
        """The skills that the tool was called for since the latest prompt."""

    def user(self, line: int, time: float | None, key: str, message: rows.Message) -> None:
        source = message.source or ""
        if source.startswith("skill-"):
            loaded = context.injected_skill(line, time, message.content or "")
            if loaded and loaded.name != self._latest_load:
                self.track.events.append(loaded)
                self.tell(line, time, "skill", message.content or "", loaded.name)
            return
        is_task = self.track.actor != MAIN and source.startswith("agent-")
        if (source.startswith(_NOT_THE_USER) and not is_task) or message.is_autopilot_continuation:
            return
        self.track.has_messages = True
        # A message that steers the model joins the turn that is under way.
        if message.delivery != "steering" or not self.turns.count:
            self.turns.begin(line, time, key)
            self.asked.clear()
            self._latest_load = None
        self._place_typed(line, time)
        self.tell(line, time, "prompt", (message.content or "").partition("<skill-context ")[0])

    def tell(self, line: int, time: float | None, voice: Voice, text: str, by: str | None = None) -> None:
        self._reading.tell(self.track, Passage(line, time, voice, text, by))

    def assistant(self, line: int, time: float | None, message: rows.Message) -> None:
        self.track.has_messages = True
        self._place_typed()
        self.turns.state(line, time, "completed" if message.content and not message.tool_requests else "open")

    def system(self, line: int, time: float | None, prompt: str) -> None:
        """The system prompt is written again for each turn."""
        catalog = context.prompt_catalog(prompt)
        if catalog and catalog.digest != self._latest_catalog:
            self._latest_catalog = catalog.digest
            self._reading.offer(self.track, line, time, catalog, replaces=True)
        for text in context.instruction_texts(prompt):
            if (version := version_of(text)) not in self._shown:
                self._shown.add(version)
                self._reading.instructions(self.track, line, time, context.INSTRUCTIONS, text)

    def skill(self, loaded: Loaded, trigger: str | None) -> None:
        """Either the tool call or this record may be missing, and the two together are one activation."""
        name = self._latest_load = loaded.name or ""
        if trigger == "user-invoked":
            self._typed += [Activation(loaded.line, loaded.time, name, "user"), loaded]
            return
        loaded.carried = trigger == "context-load"
        if not loaded.carried and name not in self.asked:
            self.track.events.append(Activation(loaded.line, loaded.time, name, "model"))
        self.track.events.append(loaded)

    def _place_typed(self, line: int | None = None, time: float | None = None) -> None:
        """A typed skill is recorded just before the prompt whose turn it belongs to."""
        self.track.events += [replace(e, line=line or e.line, time=time or e.time) for e in self._typed]
        self._typed.clear()

    def start(self, line: int, time: float | None, cwd: str | None, tool: rows.ToolStart) -> None:
        call = tool.tool_call_id or f"line-{line}"
        self.turns.tool_calls += 1
        self._give_up(call)
        if tool.tool_name in calls.SHELL_READERS:
            self._shell_reads.add(call)
        elif tool.mcp_server_name:
            name = tool.mcp_tool_name or tool.tool_name.removeprefix(f"{tool.mcp_server_name}-")
            self._pending[call] = [McpCall(line, time, tool.mcp_server_name, name, "unfinished", call)]
        else:
            self._pending[call] = [*calls.requested(line, time, call, cwd, tool.tool_name, tool.arguments)]
        for request in self._pending.get(call, ()):
            if isinstance(request, Activation | McpCall):
                self.track.events.append(request)
            if isinstance(request, Activation):
                self.asked.add(request.name)
            elif isinstance(request, McpCall):
                self._reading.arguments(self.track, request, partial(str, tool.arguments))

    def finish(self, line: int, end: rows.ToolEnd) -> None:
        text = (end.result and end.result.content) or ""
        exit_code = end.shell_execution.exit_code if end.shell_execution else None
        if end.tool_call_id in self._shell_reads:
            self.shell_ended(line, calls.ended_shell(text), exit_code, text)
        for request in self._pending.pop(end.tool_call_id or "", ()):
            if end.success or exit_code is not None:
                result = calls.success(request, line, text, exit_code)
            else:
                error = end.error or rows.Failure()
                result = calls.failure(line, error.message or text, error.code)
            if isinstance(request, Activation):
                calls.settle(request, result)
            elif isinstance(request, McpCall):
                request.status, request.end_line = result.status, line
                self._reading.answer(self.track, request, partial(str, text))
            elif isinstance(request, ShellCall) and result.exit_code is None and (shell := calls.running_shell(text)):
                self.shell_ended(line, shell, None)
                self._background[shell] = request
            elif not end.listed_a_folder:
                self._reading.on_call(self.track, request, result)

    def shell_ended(self, line: int, shell: str | None, exit_code: int | None, text: str = "") -> None:
        if call := self._background.pop(shell or "", None):
            known = text or exit_code is not None
            result = calls.success(call, line, text, exit_code) if known else Result("unfinished")
            self._reading.on_call(self.track, call, result)

    def _give_up(self, call: str) -> None:
        for request in self._pending.pop(call, ()):
            if not isinstance(request, Activation | McpCall):
                self._reading.on_call(self.track, request, Result("unfinished"))

    def close(self) -> None:
        for call in list(self._pending):
            self._give_up(call)
        for shell in list(self._background):
            self.shell_ended(0, shell, None)
        self._place_typed()
        self.turns.end()
