"""Every parser that is fuzzed."""

from functools import partial

from fuzz import sources, written
from fuzz.harness import Target
from fuzz.history import feed_export, feed_source
from heeded.agents import OTHER, list_agents

TARGETS = [
    *(
        Target(f"{agent.name} transcripts", partial(sources.transcripts, agent.name), feed_source)
        for agent in list_agents()
        if agent.name != OTHER
    ),
    Target("headless streams", sources.streams, feed_source),
    Target("hook payloads", sources.hook_payloads, feed_source),
    Target("OTLP", sources.telemetry, feed_source),
    Target("imported traces", sources.other_products, feed_source),
    Target("heeded's exports", sources.exports, feed_export),
    Target("shell commands", written.commands, written.feed_command),
    Target("front matter", written.skills, written.feed_skill),
    Target("rules", written.rules, written.feed_rules),
    Target("trigger cases", written.cases, written.feed_cases),
    Target("trailers", written.messages, written.feed_message),
    Target("study.toml", written.studies, written.feed_study),
    Target("task.toml", written.tasks, written.feed_task),
    Target("model scripts", written.scripts, written.feed_script),
    Target("trial rows", written.trial_rows, written.feed_trial_rows),
]
