"""Every built-in agent passes the suite, and an agent with one fault fails the check for that fault."""

import json
import re
import uuid
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.copilot import Copilot
from support.qoder import Qoder

from heeded import HeededError, conformance
from heeded.agents import OTHER, get_agent, list_agent_names
from heeded.agents.copilot_cli import hooks, telemetry, transcript
from heeded.conformance import SAMPLE_CHECKS
from heeded.extend import Ability
from heeded.model.events import Activation, Prompt, Usage

RECORDED = [name for name in list_agent_names() if name not in (OTHER, "qoder")]
PROMPT = "Please see to the quarterly figures."


def said_in(recording):
    """The prompts and command lines that the recording's hooks were given."""
    return re.findall(r'"(?:prompt|command|text)": ?"([^"\\]{20,})', (recording / "hooks.jsonl").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDED)
def test_an_agent_passes_on_its_recordings(recordings, name):
    folders = [path for start in ("c-*", "g-*") for path in sorted((recordings / name).glob(start))[:1]]
    abilities = get_agent(name).abilities

    def samples(channel, pattern):
        return [path for folder in folders for path in folder.glob(pattern) if channel in abilities]

    assert (
        conformance.check(
            name,
            private=[words for folder in folders for words in said_in(folder)],
            homes=samples("transcript", "home"),
            streams=samples("stream", "stdout.jsonl"),
            hooks=samples("hooks", "hooks.jsonl"),
            otlp=samples("otlp", "otlp"),
        )
        == []
    )


def test_qoder_passes_on_its_documented_shapes(recordings, tmp_path):
    session = Qoder().offer("pdf").use("pdf", exit_code=3)
    session.write(tmp_path / "home")
    assert (
        conformance.check(
            "qoder",
            private=[PROMPT],
            homes=[tmp_path / "home"],
            streams=[recordings / "qoder/not-logged-in/stdout.jsonl"],
            hooks=[session.write_hooks(tmp_path / "hooks.jsonl")],
        )
        == []
    )


READ, READ_HOOK, READ_SPANS = transcript.READER.read, hooks.READER.read, telemetry.READER.read
AGENT = get_agent("copilot-cli")


def then(spoil):
    """A reader that does its work, and then one thing that it should not."""

    def read(path, reading):
        READ(path, reading)
        spoil(Path(path), reading)

    return lambda patch: patch.setattr(transcript, "READER", replace(transcript.READER, read=read))


def with_events(kind, field, value):
    def spoil(path, reading):
        for event in (event for track in reading.tracks.values() for event in track.events):
            if isinstance(event, kind):
                setattr(event, field, value())

    return then(spoil)


def giving_up_when(condition):
    return then(lambda path, reading: condition(path.read_bytes()) and reading.tracks.clear())


def recognising(answer):
    return lambda patch: patch.setattr(transcript, "READER", replace(transcript.READER, recognises=lambda *_: answer))


def remembering_by_reading(patch):
    def read(payload, reading):
        reading.begun = getattr(reading, "begun", False) or b'"prompt"' in payload.body
        return READ_HOOK(payload, reading) if reading.begun else None

    patch.setattr(hooks, "READER", replace(hooks.READER, read=read))


FAULTS = [
    # A deleted key is restored at the end, so only deleting the last leaves the order as other tests expect it.
    ("declaration", "a reader and no ability", lambda patch: patch.delitem(AGENT.abilities, [*AGENT.abilities][-1])),
    ("declaration", "an ability and no reader", lambda patch: patch.setitem(AGENT.abilities, "trace", Ability())),
    ("readable", "no session", giving_up_when(bool)),
    ("readable", "unreadable lines: 1, from line 7", then(lambda path, reading: reading.count_unreadable(7))),
    ("readable", "KeyError('oops') at ", then(lambda path, reading: {}["oops"])),
    ("detection", "does not recognise", recognising(False)),
    ("detection", "not this agent's", recognising(True)),
    ("sources_unchanged", "index", then(lambda path, reading: path.with_name("index").touch())),
    ("no_content", PROMPT, with_events(Prompt, "key", lambda: PROMPT)),
    ("locators", "line 999", with_events(Activation, "line", lambda: 999)),
    (
        "within_ability",
        "offer",
        lambda patch: patch.setitem(AGENT.abilities, "transcript", Ability(cannot_show=("offer",))),
    ),
    ("repeatable", "different events", with_events(Prompt, "key", lambda: uuid.uuid4().hex)),
    ("damaged_line", "changed", giving_up_when(lambda content: not content.isascii())),
    ("damaged_line", "not counted", then(lambda path, reading: setattr(reading, "unreadable_lines", 0))),
    ("unknown_record", "changed", giving_up_when(lambda content: b"later-version" in content)),
    ("unknown_record", "not counted", then(lambda path, reading: reading.unknown_records.clear())),
    (
        "half_written",
        "A truncated last line",
        then(lambda path, reading: json.loads(path.read_bytes().splitlines()[-1])),
    ),
    ("live", "in parts", remembering_by_reading),
]


@pytest.mark.parametrize(("check", "words", "spoil"), FAULTS, ids=[f"{check}: {words}" for check, words, _ in FAULTS])
def test_a_bad_agent_fails_the_check_for_its_fault(tmp_path, monkeypatch, check, words, spoil):
    session = Copilot().offer("pdf").use("pdf", exit_code=3)
    session.write(tmp_path / "home")
    samples = (
        {"hooks": [session.write_hooks(tmp_path / "hooks.jsonl")]}
        if check == "live"
        else {"homes": [tmp_path / "home"]}
    )
    spoil(monkeypatch)
    violations = conformance.check("copilot-cli", private=[PROMPT], **samples)
    assert any(violation.check == check and words in violation.message for violation in violations), violations


def test_one_path_or_phrase_stands_for_a_list_of_it(tmp_path):
    Copilot().offer("pdf").use("pdf").write(tmp_path)
    violations = conformance.check("copilot-cli", private=PROMPT, homes=str(tmp_path))
    assert [violation.message for violation in violations] == [
        f"It reads {channel}, and no sample of that was given." for channel in ("stream", "hooks", "otlp")
    ]


def test_each_check_has_a_bad_agent():
    assert {check for check, _, _ in FAULTS} == {"declaration", *(check.__name__ for check in SAMPLE_CHECKS)}


def test_an_agent_that_counts_a_repeated_request_twice_fails(recordings, monkeypatch):
    def read(signals, reading):
        READ_SPANS(signals, reading)
        for track in reading.tracks.values():
            track.events.append(Usage(signals[0].line, None, str(len(track.events)), 1, 0, 0, 1))

    monkeypatch.setattr(telemetry, "READER", replace(telemetry.READER, read=read))
    violations = conformance.check("copilot-cli", private=[], otlp=[recordings / "copilot-cli/a-clean/otlp"])
    assert "live" in {violation.check for violation in violations}


def test_too_few_samples_are_no_pass_and_neither_is_history_outside_the_home(monkeypatch, tmp_path):
    monkeypatch.setattr(conformance, "get_agent", lambda name: replace(AGENT, history_roots=lambda _: [tmp_path]))
    said = " ".join(violation.message for violation in conformance.check("copilot-cli", private=[PROMPT]))
    assert all(words in said for words in ("reads transcript, and no sample", "private words", "outside the home"))
    with pytest.raises(HeededError, match="There is no sample at"):
        conformance.check("copilot-cli", private=[PROMPT], homes=[tmp_path / "missing"])
