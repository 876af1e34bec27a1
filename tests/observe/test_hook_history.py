"""What history keeps of a hook: its name, the size of its context, and its plugin."""

from support import Claude, Codex, one

from heeded.model.events import ActorEvents, HookRun
from heeded.run_analysis.actors import SourceActorEvents
from heeded.run_analysis.builder import build_session
from heeded.shell.label import build_command_label
from heeded.util.digests import hash_text


def test_a_plugins_hook_is_tied_to_it_where_the_record_shows_which(heeded):
    session = Claude().hook("${CLAUDE_PLUGIN_ROOT}/start.sh", output="Load kit:notes first.")
    session.hook("${CLAUDE_PLUGIN_ROOT}/both.sh", output="See kit:notes and shop:count.")
    session.hook("~/.claude/plugins/cache/market/shop/2.0/greet.sh", output="Hello.")
    heeded.add(session.hook("~/mine.sh", output="Use kit:notes.").offer("kit:notes", "shop:count").prompt().reply())
    assert {each["name"]: (each["plugin"], each["chars"]) for each in one(heeded.sessions())["activity"]} == {
        "start.sh": ("kit", 21),
        "both.sh": (None, 29),
        "greet.sh": ("shop", 6),
        "mine.sh": (None, 14),
    }


def test_codex_context_is_named_after_the_event_that_its_place_implies(heeded):
    def add(text):
        return session.message("developer", text, "hooks.additional_context")

    session = Codex()
    add("a").prompt()
    add("bb").shell("ls")
    heeded.add(add("ccc").reply())
    assert {each["name"]: each["chars"] for each in one(heeded.sessions())["activity"]} == {
        "SessionStart hook": 1,
        "UserPromptSubmit hook": 2,
        "hook context": 3,
    }


def build_activity(**firings):
    sources = [SourceActorEvents(name, ActorEvents("s", channel=name, events=[run])) for name, run in firings.items()]
    return [(each.name, each.chars) for each in build_session("gemini-cli", "s", sources)[0].activity]


def test_a_firing_that_an_earlier_release_stored_gets_todays_name():
    stored = HookRun(1, None, "jq", hash_text("jq .cwd"), "Stop")
    assert build_activity(transcript=stored) == [(build_command_label("jq .cwd"), 0)]


def test_telemetry_names_the_hook_whose_context_the_transcript_measured():
    unnamed = HookRun(1, None, "BeforeAgent hook", None, "BeforeAgent", chars=30)
    named = HookRun(1, None, "greet.sh", "0a1b", "BeforeAgent")
    assert build_activity(transcript=unnamed, otlp=named) == [("greet.sh", 30)]
