"""A client that sends single questions to a model, through a gateway that holds the key and logs the calls."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.launch import UNNAMED_MODEL, ApiFormatName
from heeded.sandbox.api_formats import API_FORMATS
from heeded.sandbox.gateway import GatewayTokens, ModelEndpoint, ModelGateway
from heeded.sandbox.gateway.meter import ResponseMeter
from heeded.sandbox.gateway.relay import AdmitCallback, SettleCallback, estimate_tokens
from heeded.sandbox.script import ModelScript
from heeded.sandbox.temp_folders import create_socket_folder
from heeded.study.spec.budget import SharedMeter, build_planned_call, compute_charged_cost
from heeded.study.spec.schema import GraderSpec
from heeded.study.trial.access import resolve_upstream
from heeded.util.bounded_reads import format_size, join_chunks
from heeded.util.errors import SizeLimitError

MAX_REPLY_BYTES = 16 * 2**20
_ANSWER_TOKENS = 2048
_LONG_ANSWER_TOKENS = 16_384

AskModel = Callable[[str], str]


class NoAnswerError(Exception):
    """The model gave no usable answer. The message says why, and never quotes text from the endpoint."""


class OverBudgetError(Exception):
    """The budget meter refused the call. The message says why."""


def count_affordable_tokens(model: str, question: str, usd: float) -> int:
    """Return how many tokens of answer `usd` dollars can buy for this question, up to the size of a long answer."""
    call, asked = build_planned_call(model), estimate_tokens(question.encode(errors="replace"))
    least, most = (
        compute_charged_cost(call, GatewayTokens(input=asked, output=size), {}) for size in (0, _LONG_ANSWER_TOKENS)
    )
    if most <= usd:
        return _LONG_ANSWER_TOKENS
    return int(_LONG_ANSWER_TOKENS * (usd - least) / (most - least)) if least < usd else 0


@contextmanager
def open_model(
    spec: GraderSpec,
    root: Path,
    variables: Mapping[str, str],
    owner: str,
    seconds: float,
    log: Path | None = None,
    meter: SharedMeter | None = None,
    max_tokens: int = _LONG_ANSWER_TOKENS,
    expected_tokens: int = _ANSWER_TOKENS,
) -> Iterator[AskModel]:
    """Start a gateway to the model, and yield a function that sends one question and returns the answer.

    `owner` names the caller in error messages, and `seconds` limits each call. The function raises `NoAnswerError` or
    `OverBudgetError`. `expected_tokens` limits the answer in an API format that needs a limit.
    """
    upstream = resolve_upstream(spec, root, variables, owner)
    assert upstream
    admit, settle = (meter.admit, meter.settle) if meter else (None, None)
    with connect_model(
        upstream,
        spec.dialect,
        spec.name,
        seconds,
        log=log,
        admit=admit,
        settle=settle,
        max_tokens=max_tokens,
        expected_tokens=expected_tokens,
    ) as ask:
        yield ask


@contextmanager
def connect_model(
    upstream: ModelEndpoint | ModelScript,
    api_format: ApiFormatName,
    model: str | None,
    seconds: float,
    *,
    log: Path | None = None,
    admit: AdmitCallback | None = None,
    settle: SettleCallback | None = None,
    max_tokens: int = _LONG_ANSWER_TOKENS,
    expected_tokens: int = _ANSWER_TOKENS,
) -> Iterator[AskModel]:
    """Do the same as `open_model`, for an endpoint that has been resolved already."""
    import httpx

    def enforce_deadline(parts: Iterator[bytes], deadline: float) -> Iterator[bytes]:
        """Enforce one deadline for the whole reply. The client's own timeout restarts with each part."""
        for part in parts:
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("")
            yield part

    def ask(question: str) -> str:
        body = {"model": model or UNNAMED_MODEL, **_build_body(api_format, question, max_tokens, expected_tokens)}
        headers = {"anthropic-version": "2023-06-01"} if api_format == "anthropic" else {}
        deadline = time.monotonic() + seconds
        try:
            with client.stream("POST", API_FORMATS[api_format].path, json=body, headers=headers) as answer:
                data = join_chunks(enforce_deadline(answer.raise_for_status().iter_bytes(), deadline), MAX_REPLY_BYTES)
            text = _read_text(api_format, data)
        except SizeLimitError:
            raise NoAnswerError(
                f"the answer is larger than {format_size(MAX_REPLY_BYTES)}, which is the limit"
            ) from None
        except httpx.HTTPStatusError as error:
            if admit and (last := gateway.calls[-1]).ending == "refused":
                raise OverBudgetError(last.message) from None
            raise NoAnswerError(f"the call ended in HTTP {error.response.status_code}") from None
        except httpx.TimeoutException:
            raise NoAnswerError(f"there was no answer in {seconds:g} s") from None
        except (httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise NoAnswerError(f"no answer came in the {api_format} API format") from None
        if not isinstance(text, str):
            raise NoAnswerError("the answer has no text")
        return text

    with (
        create_socket_folder() as folder,
        ModelGateway(upstream, None, folder / "model", log=log, admit=admit, settle=settle) as gateway,
    ):
        transport = httpx.HTTPTransport(uds=f"{folder}/model", verify=False)
        with httpx.Client(transport=transport, base_url="http://127.0.0.1", timeout=seconds) as client:
            yield ask


def _build_body(api_format: ApiFormatName, question: str, max_tokens: int, expected_tokens: int) -> dict[str, Any]:
    if api_format == "openai-responses":  # As Codex asks, since a server that is made for it may take nothing else.
        message = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": question}]}
        return {"input": [message], "stream": True, "store": False}
    body: dict[str, Any] = {"messages": [{"role": "user", "content": question}]}
    if api_format == "anthropic":
        body["max_tokens"] = min(expected_tokens, max_tokens)
    elif max_tokens < _LONG_ANSWER_TOKENS:  # A small server rejects a limit that is above its own.
        body["max_completion_tokens"] = max_tokens
    return body


def _read_text(api_format: ApiFormatName, data: bytes) -> object:
    """Return the text of a reply, which a server may stream or not, whatever was asked for."""
    read = API_FORMATS[api_format].read_answer
    if read is None:
        return json.loads(data)["choices"][0]["message"]["content"]
    if data.lstrip().startswith(b"{"):
        whole = json.loads(data)
        if api_format == "anthropic":
            return "".join(part.get("text", "") for part in whole["content"])
        return read([whole]).text or None
    events: list[dict[str, Any]] = []
    call = replace(build_planned_call(UNNAMED_MODEL), kind="generate", dialect=api_format)
    meter = ResponseMeter(call, 200, {"content-type": "text/event-stream"}, events)
    meter.feed(data)
    if meter.finish(None, None).ending != "completed":
        raise ValueError("the stream is not whole")
    return read(events).text or None
