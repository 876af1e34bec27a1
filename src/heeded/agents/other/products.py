"""Convert the records that Phoenix, LangSmith, Langfuse, Weave and Datadog export into spans."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from heeded.agents.jsonl import seconds
from heeded.agents.other.documents import coerce_mapping, coerce_token_count, get_first_text, get_first_value
from heeded.agents.other.telemetry import TOKEN_NAMES, GenericSpan

_ExportedRecord = Mapping[str, Any]
_CONTAINER_KEYS = ("runs", "child_runs", "observations", "calls", "spans", "data", "traces", "trace")
_SESSION_KEYS = ("sessionId", "session_id")
_MAX_FLATTEN_DEPTH = 4


def iter_span_records(document: Any, shared: _ExportedRecord | None = None) -> Iterator[_ExportedRecord]:
    """Yield the span records in a document, looking inside pages and envelopes.

    An envelope's session applies to everything in it.
    """
    if isinstance(document, list):
        for item in document:
            yield from iter_span_records(item, shared)
    elif isinstance(document, dict):
        inner = coerce_mapping(document.get("attributes"))
        if "spans" in inner or "start_ns" in inner:
            document = inner
        if _choose_converter(document):
            yield {**(shared or {}), **{name: value for name, value in document.items() if value is not None}}
        elif session := get_first_text(document, *_SESSION_KEYS):
            shared = {"session_id": session}
        for name in _CONTAINER_KEYS:
            yield from iter_span_records(document.get(name), shared)


def convert_record(line: int, record: _ExportedRecord) -> GenericSpan:
    """Convert a product's record to a span. Raises `ValueError` if the record is not a span."""
    product = _choose_converter(record)
    if product is None:
        raise ValueError("not a span")
    return product(line, record)


def _choose_converter(record: _ExportedRecord) -> Callable[[int, _ExportedRecord], GenericSpan] | None:
    if "run_type" in record or "parent_run_id" in record:
        return _convert_langsmith
    if "op_name" in record or ("started_at" in record and "trace_id" in record):
        return _convert_weave
    if "start_ns" in record:
        return _convert_datadog
    if "context.span_id" in record or "span_id" in coerce_mapping(record.get("context")):
        return _convert_phoenix
    if "parentObservationId" in record or ("type" in record and get_first_value(record, "startTime", "start_time")):
        return _convert_langfuse
    return None


def _flatten(fields: Any, prefix: str = "") -> dict[str, Any]:
    """Flatten nested objects into dotted names. Each object also stays whole under its own name."""
    flat = {}
    for name, value in coerce_mapping(fields).items():
        flat[prefix + name] = value
        if isinstance(value, dict) and prefix.count(".") < _MAX_FLATTEN_DEPTH:
            flat |= _flatten(value, f"{prefix}{name}.")
    return flat


def _build_attributes(
    *holders: Any, kind: str, given: Any, output: Any, session: str = "", model: str = ""
) -> dict[str, Any]:
    flat = {name: value for holder in holders for name, value in _flatten(holder).items()}
    own = {"openinference.span.kind": kind, "input.value": given, "output.value": output}
    own |= {"gen_ai.conversation.id": session, "gen_ai.response.model": model}
    return flat | {name: value for name, value in own.items() if value}


def _build_token_attributes(*counts: Any) -> dict[str, Any]:
    return {name: count for name, count in zip(TOKEN_NAMES, counts, strict=True) if count is not None}


def _convert_phoenix(line: int, span: _ExportedRecord) -> GenericSpan:
    """Convert a Phoenix span. The REST API nests the attributes, while a data frame has a column for each."""
    flat = _flatten(span)
    given = {name.removeprefix("attributes."): value for name, value in flat.items() if name.startswith("attributes.")}
    return GenericSpan(
        line=line,
        trace=get_first_text(flat, "context.trace_id"),
        id=get_first_text(flat, "context.span_id"),
        parent=get_first_text(span, "parent_id"),
        name=get_first_text(span, "name"),
        start=seconds(span.get("start_time")),
        end=seconds(span.get("end_time")),
        failed=span.get("status_code") == "ERROR",
        attributes=_build_attributes(
            given.get("metadata"), given, kind=get_first_text(span, "span_kind"), given=None, output=None
        ),
    )


def _convert_langsmith(line: int, run: _ExportedRecord) -> GenericSpan:
    """Convert a LangSmith run. Its `session_id` is the tracing project; the conversation's id is in the metadata."""
    holders = coerce_mapping(run.get("extra")).get("metadata"), run.get("metadata"), run.get("custom_metadata")
    attributes = _build_attributes(
        *holders, kind=get_first_text(run, "run_type"), given=run.get("inputs"), output=run.get("outputs")
    )
    cache = coerce_mapping(run.get("prompt_token_details"))
    counts = run.get("prompt_tokens"), cache.get("cache_read"), cache.get("cache_creation")
    return GenericSpan(
        line=line,
        trace=get_first_text(run, "trace_id", "parent_run_id", "id"),
        id=get_first_text(run, "id", "run_id"),
        parent=get_first_text(run, "parent_run_id"),
        name=get_first_text(run, "name"),
        start=seconds(run.get("start_time")),
        end=seconds(run.get("end_time")),
        failed=bool(run.get("error")) or run.get("status") == "error",
        attributes=attributes | _build_token_attributes(*counts, run.get("completion_tokens")),
    )


def _convert_langfuse(line: int, observation: _ExportedRecord) -> GenericSpan:
    """Convert a Langfuse observation. The API uses camel case names, and the export to blob storage uses snake case."""
    metadata = coerce_mapping(observation.get("metadata"))
    attributes = _build_attributes(
        observation.get("attributes"),
        metadata.get("attributes"),
        metadata,
        kind="" if observation.get("type") == "SPAN" else get_first_text(observation, "type"),
        given=observation.get("input"),
        output=observation.get("output"),
        session=get_first_text(observation, *_SESSION_KEYS),
        model=get_first_text(observation, "model", "providedModelName", "provided_model_name"),
    )
    # Each token is in exactly one of these buckets.
    usage = {
        k: coerce_token_count(n) or 0
        for k, n in coerce_mapping(get_first_value(observation, "usageDetails", "usage_details", "usage")).items()
    }
    read = get_first_value(usage, "input_cached_tokens", "input_cache_read", "cache_read_input_tokens")
    written = get_first_value(usage, "input_cache_creation", "cache_creation_input_tokens")
    total, output = (sum(n for name, n in usage.items() if side in name.split("_")) for side in ("input", "output"))
    return GenericSpan(
        line=line,
        trace=get_first_text(observation, "traceId", "trace_id"),
        id=get_first_text(observation, "id"),
        parent=get_first_text(observation, "parentObservationId", "parent_observation_id"),
        name=get_first_text(observation, "name"),
        start=seconds(get_first_value(observation, "startTime", "start_time")),
        end=seconds(
            get_first_value(
                observation, "endTime", "end_time", *["startTime", "start_time"] * (observation.get("type") == "EVENT")
            )
        ),
        failed=observation.get("level") == "ERROR",
        attributes=attributes | (_build_token_attributes(total, read, written, output) if usage else {}),
    )


def _convert_weave(line: int, call: _ExportedRecord) -> GenericSpan:
    """Convert a Weave call. An op's name is a reference such as `weave:///team/project/op/read_file:digest`."""
    by_model = coerce_mapping(coerce_mapping(call.get("summary")).get("usage"))
    attributes = _build_attributes(
        call.get("attributes"),
        kind=get_first_text(_flatten(call.get("attributes")), "weave.kind") or "llm" * bool(by_model),
        given=call.get("inputs"),
        output=call.get("output"),
        session=get_first_text(call, "thread_id"),
        model=next(iter(by_model), ""),
    )

    def total(*names: str) -> int:
        return sum(coerce_token_count(get_first_value(_flatten(usage), *names)) or 0 for usage in by_model.values())

    # Anthropic counts cached tokens separately from the input, and OpenAI as part of it.
    beside, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
    within = total("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens")
    prompt = total("prompt_tokens") + total("input_tokens") + beside + written
    counts = prompt, beside + within, written, total("completion_tokens") + total("output_tokens")
    return GenericSpan(
        line=line,
        trace=get_first_text(call, "trace_id"),
        id=get_first_text(call, "id"),
        parent=get_first_text(call, "parent_id"),
        name=get_first_text(call, "op_name", "display_name").rpartition("/op/")[2].partition(":")[0].rpartition(".")[2],
        start=seconds(call.get("started_at")),
        end=seconds(call.get("ended_at")),
        failed=bool(call.get("exception")),
        attributes=attributes | (_build_token_attributes(*counts) if by_model else {}),
    )


def _convert_datadog(line: int, span: _ExportedRecord) -> GenericSpan:
    """Convert a Datadog span.

    The Export API has at the top level the fields that the intake API has under `meta`. A root span's parent is
    "undefined".
    """
    fields = {**coerce_mapping(span.get("meta")), **span}
    tags = dict(str(tag).split(":", 1) for tag in span.get("tags") or () if ":" in str(tag))
    attributes = _build_attributes(
        tags,
        span.get("meta"),
        span.get("attributes"),
        fields.get("metadata"),
        kind=get_first_text(fields, "span_kind", "kind", "span.kind"),
        given=coerce_mapping(fields.get("input")).get("value"),
        output=coerce_mapping(fields.get("output")).get("value"),
        session=get_first_text(span, "session_id"),
        model=get_first_text(fields, "model_name"),
    )
    names = "input_tokens", "cache_read_input_tokens", "cache_write_input_tokens", "output_tokens"
    start = int(span["start_ns"])
    return GenericSpan(
        line=line,
        trace=get_first_text(span, "trace_id"),
        id=get_first_text(span, "span_id"),
        parent=get_first_text(span, "parent_id").replace("undefined", ""),
        name=get_first_text(span, "name"),
        start=seconds(start / 1e9),
        end=seconds((start + span["duration"]) / 1e9) if "duration" in span else None,
        failed=span.get("status") == "error",
        attributes=attributes | _build_token_attributes(*map(coerce_mapping(span.get("metrics")).get, names)),
    )
