"""The records that Phoenix, LangSmith, Langfuse, Weave and Datadog export, as spans."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from heeded.agents.jsonl import seconds
from heeded.agents.other.documents import first, mapping, token_count, word
from heeded.agents.other.spans import TOKEN_NAMES, Span

_Fields = Mapping[str, Any]
_CONTAINERS = ("runs", "child_runs", "observations", "calls", "spans", "data", "traces", "trace")
_SHARED = ("sessionId", "session_id")
_DEEPEST_NAME = 4


def records_in(document: Any, shared: _Fields | None = None) -> Iterator[_Fields]:
    """Looks through pages and envelopes. A session that an envelope names holds for all that is in it."""
    if isinstance(document, list):
        for item in document:
            yield from records_in(item, shared)
    elif isinstance(document, dict):
        if "spans" in (inner := mapping(document.get("attributes"))) or "start_ns" in inner:
            document = inner
        if _product(document):
            yield {**(shared or {}), **{name: value for name, value in document.items() if value is not None}}
        elif session := word(document, *_SHARED):
            shared = {"session_id": session}
        for name in _CONTAINERS:
            yield from records_in(document.get(name), shared)


def span_of(line: int, record: _Fields) -> Span:
    product = _product(record)
    if product is None:
        raise ValueError("not a span")
    return product(line, record)


def _product(record: _Fields) -> Callable[[int, _Fields], Span] | None:
    if "run_type" in record or "parent_run_id" in record:
        return _langsmith
    if "op_name" in record or ("started_at" in record and "trace_id" in record):
        return _weave
    if "start_ns" in record:
        return _datadog
    if "context.span_id" in record or "span_id" in mapping(record.get("context")):
        return _phoenix
    if "parentObservationId" in record or ("type" in record and first(record, "startTime", "start_time")):
        return _langfuse
    return None


def _flat(fields: Any, prefix: str = "") -> dict[str, Any]:
    """Nested objects under dotted names. Each object also stays whole under its own."""
    flat = {}
    for name, value in mapping(fields).items():
        flat[prefix + name] = value
        if isinstance(value, dict) and prefix.count(".") < _DEEPEST_NAME:
            flat |= _flat(value, f"{prefix}{name}.")
    return flat


def _attributes(
    *holders: Any, kind: str, given: Any, output: Any, session: str = "", model: str = ""
) -> dict[str, Any]:
    flat = {name: value for holder in holders for name, value in _flat(holder).items()}
    own = {"openinference.span.kind": kind, "input.value": given, "output.value": output}
    own |= {"gen_ai.conversation.id": session, "gen_ai.response.model": model}
    return flat | {name: value for name, value in own.items() if value}


def _tokens(*counts: Any) -> dict[str, Any]:
    return {name: count for name, count in zip(TOKEN_NAMES, counts, strict=True) if count is not None}


def _phoenix(line: int, span: _Fields) -> Span:
    """The REST API nests the attributes, and a data frame has a column for each."""
    flat = _flat(span)
    given = {name.removeprefix("attributes."): value for name, value in flat.items() if name.startswith("attributes.")}
    return Span(
        line=line,
        trace=word(flat, "context.trace_id"),
        id=word(flat, "context.span_id"),
        parent=word(span, "parent_id"),
        name=word(span, "name"),
        start=seconds(span.get("start_time")),
        end=seconds(span.get("end_time")),
        failed=span.get("status_code") == "ERROR",
        attributes=_attributes(given.get("metadata"), given, kind=word(span, "span_kind"), given=None, output=None),
    )


def _langsmith(line: int, run: _Fields) -> Span:
    """A run's own `session_id` is its tracing project. The conversation is in the metadata."""
    holders = mapping(run.get("extra")).get("metadata"), run.get("metadata"), run.get("custom_metadata")
    attributes = _attributes(*holders, kind=word(run, "run_type"), given=run.get("inputs"), output=run.get("outputs"))
    cache = mapping(run.get("prompt_token_details"))
    counts = run.get("prompt_tokens"), cache.get("cache_read"), cache.get("cache_creation")
    return Span(
        line=line,
        trace=word(run, "trace_id", "parent_run_id", "id"),
        id=word(run, "id", "run_id"),
        parent=word(run, "parent_run_id"),
        name=word(run, "name"),
        start=seconds(run.get("start_time")),
        end=seconds(run.get("end_time")),
        failed=bool(run.get("error")) or run.get("status") == "error",
        attributes=attributes | _tokens(*counts, run.get("completion_tokens")),
    )


def _langfuse(line: int, seen: _Fields) -> Span:
    """The API writes names in camel case, and the export to blob storage in snake case."""
    metadata = mapping(seen.get("metadata"))
    attributes = _attributes(
        seen.get("attributes"),
        metadata.get("attributes"),
        metadata,
        kind="" if seen.get("type") == "SPAN" else word(seen, "type"),
        given=seen.get("input"),
        output=seen.get("output"),
        session=word(seen, *_SHARED),
        model=word(seen, "model", "providedModelName", "provided_model_name"),
    )
    # Each token is in exactly one of these buckets.
    usage = {k: token_count(n) or 0 for k, n in mapping(first(seen, "usageDetails", "usage_details", "usage")).items()}
    read = first(usage, "input_cached_tokens", "input_cache_read", "cache_read_input_tokens")
    written = first(usage, "input_cache_creation", "cache_creation_input_tokens")
    total, output = (sum(n for name, n in usage.items() if side in name.split("_")) for side in ("input", "output"))
    return Span(
        line=line,
        trace=word(seen, "traceId", "trace_id"),
        id=word(seen, "id"),
        parent=word(seen, "parentObservationId", "parent_observation_id"),
        name=word(seen, "name"),
        start=seconds(first(seen, "startTime", "start_time")),
        end=seconds(first(seen, "endTime", "end_time", *["startTime", "start_time"] * (seen.get("type") == "EVENT"))),
        failed=seen.get("level") == "ERROR",
        attributes=attributes | (_tokens(total, read, written, output) if usage else {}),
    )


def _weave(line: int, call: _Fields) -> Span:
    """An op's name is a reference such as `weave:///team/project/op/read_file:digest`."""
    by_model = mapping(mapping(call.get("summary")).get("usage"))
    attributes = _attributes(
        call.get("attributes"),
        kind=word(_flat(call.get("attributes")), "weave.kind") or "llm" * bool(by_model),
        given=call.get("inputs"),
        output=call.get("output"),
        session=word(call, "thread_id"),
        model=next(iter(by_model), ""),
    )

    def total(*names: str) -> int:
        return sum(token_count(first(_flat(usage), *names)) or 0 for usage in by_model.values())

    # Anthropic counts cached tokens beside the input, and OpenAI within it.
    beside, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
    within = total("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens")
    prompt = total("prompt_tokens") + total("input_tokens") + beside + written
    counts = prompt, beside + within, written, total("completion_tokens") + total("output_tokens")
    return Span(
        line=line,
        trace=word(call, "trace_id"),
        id=word(call, "id"),
        parent=word(call, "parent_id"),
        name=word(call, "op_name", "display_name").rpartition("/op/")[2].partition(":")[0].rpartition(".")[2],
        start=seconds(call.get("started_at")),
        end=seconds(call.get("ended_at")),
        failed=bool(call.get("exception")),
        attributes=attributes | (_tokens(*counts) if by_model else {}),
    )


def _datadog(line: int, span: _Fields) -> Span:
    """The Export API has at the top what the intake API keeps under `meta`. A root's parent is "undefined"."""
    fields = {**mapping(span.get("meta")), **span}
    tags = dict(str(tag).split(":", 1) for tag in span.get("tags") or () if ":" in str(tag))
    attributes = _attributes(
        tags,
        span.get("meta"),
        span.get("attributes"),
        fields.get("metadata"),
        kind=word(fields, "span_kind", "kind", "span.kind"),
        given=mapping(fields.get("input")).get("value"),
        output=mapping(fields.get("output")).get("value"),
        session=word(span, "session_id"),
        model=word(fields, "model_name"),
    )
    names = "input_tokens", "cache_read_input_tokens", "cache_write_input_tokens", "output_tokens"
    start = int(span["start_ns"])
    return Span(
        line=line,
        trace=word(span, "trace_id"),
        id=word(span, "span_id"),
        parent=word(span, "parent_id").replace("undefined", ""),
        name=word(span, "name"),
        start=seconds(start / 1e9),
        end=seconds((start + span["duration"]) / 1e9) if "duration" in span else None,
        failed=span.get("status") == "error",
        attributes=attributes | _tokens(*map(mapping(span.get("metrics")).get, names)),
    )
