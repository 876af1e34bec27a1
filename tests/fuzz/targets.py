"""Every parser that is fuzzed."""

from functools import partial

from fuzz import sources, text_inputs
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
    Target("shell commands", text_inputs.commands, text_inputs.feed_command),
    Target("front matter", text_inputs.skills, text_inputs.feed_skill),
    Target("rules", text_inputs.rules, text_inputs.feed_rules),
    Target("trigger cases", text_inputs.cases, text_inputs.feed_cases),
    Target("trailers", text_inputs.messages, text_inputs.feed_message),
    Target("study.toml", text_inputs.studies, text_inputs.feed_study),
    Target("task.toml", text_inputs.tasks, text_inputs.feed_task),
    Target("model scripts", text_inputs.scripts, text_inputs.feed_script),
    Target("trial rows", text_inputs.trial_rows, text_inputs.feed_trial_rows),
]
