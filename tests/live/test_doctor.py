"""`doctor` and `agents`: what is configured, what delivers, and what was verified."""

import json
from datetime import date, timedelta

import pytest
from support import Claude, one
from support.hooks import claude_command, fire
from support.live import JSON, logs, serving

from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment

LATER = str(date.today() + timedelta(days=2))
ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
URL = "http://127.0.0.1:4318"
CLAUDE = {
    "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
    "OTEL_LOGS_EXPORTER": "otlp",
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
    "OTEL_LOG_TOOL_DETAILS": "1",
    ENDPOINT: URL,
}


def check(heeded, subject, status=0, **env):
    checks = json.loads(heeded("doctor", "--json", status=status, **env).stdout)["checks"]
    return next((each for each in checks if (each["agent"], each["subject"]) == ("claude-code", subject)), None)


def versioned(session, version, day):
    transcript = Claude(session, day=day).use("pdf")
    for row in transcript.rows:
        row["version"] = version
    return transcript


def test_a_hook_is_configured_then_silent_then_delivering_then_broken(heeded):
    heeded.add(Claude("old").use("pdf"))
    assert check(heeded, "hooks")["state"] == "off"
    heeded("hooks", "install", "--agent", "claude-code", "--yes")
    assert check(heeded, "hooks")["state"] == "configured"

    heeded.add(Claude("new", day=LATER).use("pdf"))
    assert "sent nothing for the last 1 session" in heeded("doctor", status=1).stdout

    payload = {"session_id": "new", "hook_event_name": "UserPromptSubmit", "prompt": "Go.", "cwd": "/p"}
    fire(claude_command(heeded), json.dumps(payload).encode())
    assert check(heeded, "hooks")["state"] == "delivering"

    settings = heeded.home / ".claude/settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"disableAllHooks": True}))
    assert "disableAllHooks" in check(heeded, "hooks", status=1)["detail"]


def test_telemetry_needs_a_receiver_and_every_setting(heeded):
    heeded.add(Claude("old").use("pdf"))
    assert check(heeded, "otlp", status=1, **CLAUDE)["next"] == "heeded start"
    assert "OTEL_LOG_TOOL_DETAILS" in check(heeded, "otlp", 1, **CLAUDE | {"OTEL_LOG_TOOL_DETAILS": "0"})["next"]
    elsewhere = check(heeded, "otlp", **CLAUDE | {ENDPOINT: "https://me:hunter2@collector.example"})
    assert elsewhere["state"] == "off"
    assert "hunter2" not in elsewhere["detail"]

    with serving(heeded) as (http, _):
        env = CLAUDE | {ENDPOINT: str(http.base_url)}
        (heeded.home / ".claude/settings.json").write_text(json.dumps({"env": env}))
        assert check(heeded, "otlp")["state"] == "configured"
        heeded.add(Claude("new", day=LATER).use("pdf"))
        assert check(heeded, "otlp", status=1)["state"] == "silent"
        prompt = {"event.name": "user_prompt", "session.id": "new", "prompt.id": "p"}
        http.post("/v1/logs", content=logs([prompt]), headers=JSON).raise_for_status()
        assert check(heeded, "otlp")["state"] == "delivering"


@pytest.mark.parametrize(
    ("agent", "file", "whole", "partial"),
    [
        (
            "codex",
            ".codex/config.toml",
            f'[otel]\nexporter = {{ otlp-http = {{ endpoint = "{URL}/v1/logs" }} }}',
            f'[otel.exporter.otlp-grpc]\nendpoint = "{URL}"',
        ),
        (
            "gemini-cli",
            ".gemini/settings.json",
            '{"telemetry": {"enabled": true, "otlpProtocol": "http"}} // mine',
            '{"telemetry": {"enabled": true}}',
        ),
        ("opencode", ".config/opencode/opencode.json", '{"experimental": {"openTelemetry": true}}', "{}"),
    ],
)
def test_each_agents_settings_tell_where_telemetry_goes(tmp_path, agent, file, whole, partial):
    exporter = get_agent(agent).part("telemetry", "EXPORTER")
    assert exporter(UserEnvironment(tmp_path, tmp_path, {}, parents=False)) is None
    environment = UserEnvironment(tmp_path, tmp_path, {ENDPOINT: URL}, parents=False)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(whole)
    assert exporter(environment).url.startswith(URL)
    assert exporter(environment).missing_setting is None
    (tmp_path / file).write_text(partial)
    assert exporter(environment).missing_setting


def test_an_unseen_version_is_flagged_until_a_verified_one_is_current(heeded):
    verified = get_agent("claude-code").abilities["transcript"].verified[-1]
    heeded.add(versioned("a", "99.0.1", "2026-03-02"))
    assert check(heeded, "version")["next"] == "heeded probe --agent claude-code"
    assert "1 unseen version in your history (99.0.1)" in heeded("agents").stdout

    heeded.add(versioned("b", verified, "2026-03-05"))
    assert check(heeded, "version") is None
    transcript = one(heeded.json("agents", "--agent", "claude-code"))["sources"][0]
    assert {each["version"]: each["basis"] for each in transcript["versions"]} == {
        verified: "verified",
        "99.0.1": "assumed",
    }


def test_qoder_is_assumed_and_hooks_cannot_show_claude_codes_offer(heeded):
    sources = {(a["agent"], s["source"]): s for a in heeded.json("agents") for s in a["sources"]}
    assert not any(source["verified_on"] for (agent, _), source in sources.items() if agent == "qoder")
    assert "offer" in sources["claude-code", "hooks"]["cannot_show"]
    assert "offer" in sources["claude-code", "transcript"]["shows"]
