"""A model that replies from a script, and its HTTP server.

The position in the script is worked out from each request, so many conversations can share one scripted model.
"""

import random
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from heeded.agents.launch import AgentLauncher, AgentToolUse, ModelToolContext
from heeded.document import Document
from heeded.sandbox.api_formats import API_FORMATS, find_api_format
from heeded.sandbox.api_formats.conversation import (
    ApiFailure,
    ApiFormat,
    ApiReply,
    ApiRequest,
    ApiResponse,
    ApiToolCall,
    ReplyUsage,
    build_json_response,
    format_json,
    generate_id,
)
from heeded.sandbox.http_server import HttpConnection, LocalHttpServer
from heeded.sandbox.script import ModelScript, ScriptStep
from heeded.util.errors import HeededError

_CHARACTERS_PER_TOKEN = 4


class ScriptedExchange(Struct, frozen=True):
    """One HTTP request and its response. The request's headers, which hold the key, are not stored."""

    path: str
    body: bytes
    response: ApiResponse
    request: ApiRequest | None = None
    """None unless it was a readable call to the model."""
    side: bool = False
    """Whether it was a side request, which the agent makes for its own purposes, such as a title."""
    step: int | None = None
    """The number of the step that answered, from 1."""


class ScriptState:
    """The state that one server keeps for a script: the seed for `chance`, and the counts for `times`."""

    def __init__(self, seed: int | str = 0) -> None:
        self._seed = seed
        self._use_counts: Counter[int] = Counter()
        self._lock = threading.Lock()

    def try_take_step(self, number: int, step: ScriptStep, *, answered: bool) -> bool:
        """Decide whether a step is used, and count the use.

        `answered` marks an earlier turn that already has its answer. A temporary failure cannot have given that answer.
        """
        if step.chance < 1 and random.Random(f"{self._seed}/{number}").random() >= step.chance:
            return False
        if step.times is None:
            return True
        if answered:
            return False
        with self._lock:
            self._use_counts[number] += 1
            return self._use_counts[number] <= step.times


def respond(
    script: ModelScript,
    launch: AgentLauncher | None,
    method: str,
    path: str,
    body: bytes,
    state: ScriptState | None = None,
) -> ScriptedExchange:
    """Answer one request from the script.

    `launch` describes the agent that sent it, and is None for any other program.
    """
    api_format = find_api_format(path) if method == "POST" else None
    if api_format is None:
        missing = ApiFailure(404, "The scripted model has no such route. Check the base URL.")
        return ScriptedExchange(path, body, API_FORMATS[launch.api_format if launch else "openai-chat"].error(missing))
    if api_format.is_count_path(path):
        return ScriptedExchange(path, body, build_json_response({api_format.count_field: _estimate_tokens(len(body))}))
    request = None
    try:
        request = api_format.parse(path, body)
        # Every known agent offers tools in its conversation, and none in a side request.
        side = launch is not None and not request.tools
        number = None if side else _find_step_number(script, request, state or ScriptState())
        step = script.steps[number - 1] if number else ScriptStep(say=_build_default_reply(script, request, side))
        return ScriptedExchange(
            path, body, build_step_response(step, request, api_format, launch), request, side, number
        )
    except HeededError as error:
        return ScriptedExchange(path, body, api_format.error(ApiFailure(400, str(error))), request)


def _find_step_number(script: ModelScript, request: ApiRequest, state: ScriptState) -> int | None:
    """Find the step that answers a request by replaying the conversation: each earlier answer used the next step that
    applied.
    """
    answers = [index for index, message in enumerate(request.messages) if message.role == "assistant"]
    remaining = enumerate(script.steps, 1)
    for end in [*answers, len(request.messages)]:
        earlier = replace(request, messages=request.messages[:end])
        answered = end < len(request.messages)
        taken = (
            n
            for n, step in remaining
            if step.applies_to_request(earlier) and state.try_take_step(n, step, answered=answered)
        )
        number = next(taken, None)
        if number is None:
            break
    return number


def _build_default_reply(script: ModelScript, request: ApiRequest, side: bool) -> str:
    text = script.side_reply if side else script.finally_say
    return format_json(build_schema_value(request.schema, text)) if request.schema else text


def build_schema_value(schema: Any, text: str) -> Any:
    """Build a simple value that satisfies a JSON Schema. An agent that got anything else would wait and ask again."""
    match schema:
        case {"enum": [first, *_]}:
            return first
        case {"properties": dict(properties)}:
            return {name: build_schema_value(inner, text) for name, inner in properties.items()}
        case {"type": str(kind)}:
            return {"object": {}, "array": [], "boolean": False, "integer": 1, "number": 1}.get(kind.lower(), text)
    return text


def build_step_response(
    step: ScriptStep, request: ApiRequest, api_format: ApiFormat, launch: AgentLauncher | None
) -> ApiResponse:
    if step.error:
        response = api_format.error(step.error)
    else:
        uses = _iter_tool_uses(step, request, launch)
        calls = tuple(
            ApiToolCall(generate_id(api_format.call_prefix), use.name, use.input, use.namespace) for use in uses
        )
        written = len(step.say) + sum(len(format_json(call.input)) for call in calls)
        usage = step.usage or ReplyUsage(input=_estimate_tokens(len(request.text)), output=_estimate_tokens(written))
        response = api_format.reply(request, ApiReply(step.say, calls, usage))
    if step.drop:
        response = replace(response, body=_truncate_body(response.body) if step.has_reply else b"", dropped=True)
    headers = {name.lower(): value for name, value in step.headers.items()}
    return replace(response, headers={**response.headers, **headers}, delay=step.delay)


def _truncate_body(body: bytes) -> bytes:
    """Cut a body to its first event, or in half if it has no second one, so that it is never enough to act on."""
    first, gap, rest = body.partition(b"\n\n")
    return first + gap if rest else body[: len(body) // 2]


def _iter_tool_uses(step: ScriptStep, request: ApiRequest, launch: AgentLauncher | None) -> Iterator[AgentToolUse]:
    actions = (
        call.build_action(launch.skills_folder) if launch else call.build_action() for call in (step, *step.calls)
    )
    for action in filter(None, actions):
        if isinstance(action, AgentToolUse):
            yield action
        elif launch:
            yield launch.tool_for(action, ModelToolContext({tool.name for tool in request.tools}, request.text))
        else:
            raise HeededError("`run`, `read`, `skill` and `mcp` need an agent that heeded knows. Use `tool` instead.")


def _estimate_tokens(characters: int) -> int:
    return -(-characters // _CHARACTERS_PER_TOKEN)


class ScriptedModelServer(LocalHttpServer):
    """Serves the scripted model over HTTP.

    `capture` is called with each exchange, on its connection's thread, before the reply is sent.
    """

    def __init__(
        self,
        script: ModelScript,
        launch: AgentLauncher | None,
        at: Path | int = 0,
        capture: Callable[[ScriptedExchange], object] = lambda exchange: None,
        seed: int | str = 0,
    ) -> None:
        self._script, self._launch, self._capture, self._state = script, launch, capture, ScriptState(seed)
        super().__init__("The scripted model", at, self._handle_request)

    def _handle_request(self, agent: HttpConnection) -> None:
        body = agent.read_body()
        if isinstance(body, ApiFailure):
            agent.send_error(body.status, body.message)
            return
        exchange = respond(self._script, self._launch, agent.command, agent.path, body, self._state)
        self._capture(exchange)
        response = exchange.response
        if self.closing.wait(response.delay) or (response.dropped and not response.body):
            agent.close_connection = True
        elif response.dropped:
            agent.send_head(response.status, {**response.headers, "transfer-encoding": "chunked"})
            agent.wfile.write(b"%x\r\n%b\r\n" % (len(response.body), response.body))
            agent.close_connection = True
        else:
            agent.send(response.status, response.headers, response.body)


def build_serving_document(url: str, home: str | None, line: str | None) -> Document:
    """Say how to call the scripted model: with the agent's command `line`, or else by its address."""
    if line:
        how = (
            f"In another terminal, in your project, run:\n\n  {line}\n\n"
            "The agent runs the script's steps and the project's hooks without asking, and without a sandbox.\n"
            f"Its home is {home}, which goes when this ends.\nCopy there any add-ons of your own that it should see."
        )
    else:
        how = f"Use that as the base URL, or {url}/v1 for an OpenAI client, with any key."
    return Document.from_verbatim(f"Serving the script at {url}\n{how}\nEnd with Ctrl-C.")
