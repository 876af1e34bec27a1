"""Whole studies with what a user's machine brings: tools on `PATH`, a subscription, and endpoints of each kind."""

import base64
import json
import os
from contextlib import contextmanager

import pytest
from support.real_agents import AGENTS_PATH, RealAgent, installed_agent
from support.studies import FAIL, PASS, WORD, shell_agent, write_files, write_study

from heeded.agents import get_agent
from heeded.agents.launch import get_launcher
from heeded.claims.review import ClaimModelEndpoint
from heeded.sandbox.gateway import ModelEndpoint
from heeded.sandbox.http_server import LocalHttpServer
from heeded.sandbox.script import ModelScript, ScriptStep
from heeded.sandbox.scripted_model import respond
from heeded.study.scaffold.templates import complete_model_spec
from heeded.study.spec.loading import load_study
from heeded.study.spec.records import ArmProbe, CheckConditions
from heeded.study.spec.schema import ModelSpec, build_schedule
from heeded.study.trial.access import require_keys
from heeded.study.trial.execution import run_trial
from heeded.study.trial.recording import TrialJob
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.runtime import open_runtime
from heeded.util.errors import HeededError

TOKEN = "sk-ant-oat01-the-real-token"
CLAIMS = base64.urlsafe_b64encode(b'{"https://api.openai.com/auth": {"chatgpt_plan_type": "plus"}}').decode()
CHATGPT_TOKEN = f"eyJhbGciOiJSUzI1NiJ9.{CLAIMS.rstrip('=')}.signature"
LOCAL = {"upstream": "http://127.0.0.1:1", "key_env": "KEY", "name": "m"}


@contextmanager
def provider(agent, command=PASS, only=""):
    """Yields its URL, and the path, headers and body of each request. It has the routes that end in `only`."""
    seen, script, launch = [], ModelScript((ScriptStep(run=command),)), get_launcher(get_agent(agent))

    def answer(caller):
        body, path = caller.read_body(), caller.path
        seen.append((path.partition("?")[0], {k.lower(): v for k, v in caller.headers.items()}, json.loads(body)))
        response = respond(script, launch, "POST", path if path.endswith(only) else "/none", body).response
        caller.send(response.status, response.headers, response.body)

    with LocalHttpServer("The provider", 0, answer) as server:
        yield server.url, seen


def play_one(heeded, agent, model, key="made-up-upstream-key", checked=None):
    """Play the control once. `checked` is the probe and the conditions, where they differ from this machine's."""
    installed_agent(agent)
    study = load_study(write_study(heeded.folder / "study", tasks=1, agent=agent, model={"key_env": "KEY", **model}))
    runtime = open_runtime(study, heeded.env | {"PATH": AGENTS_PATH, "KEY": key})
    probe, conditions = checked or (ArmProbe(treatments=(), arrivals=()), runtime.conditions)
    slot = next(slot for slot in build_schedule(study) if slot.arm == "control")
    return run_trial(TrialJob(study, slot, 1, probe, conditions=conditions), runtime, heeded.folder / "out")


@pytest.mark.parametrize(
    ("agent", "name", "path"),
    [
        ("opencode", "gpt-5.4", "/v1/responses"),
        ("opencode", "gemini-3.5-flash", "/v1beta/models/gemini-3.5-flash:streamGenerateContent"),
        ("copilot-cli", "claude-sonnet-4-6", "/v1/messages"),
    ],
)
def test_an_agent_speaks_the_format_of_its_models_vendor(heeded, agent, name, path):
    with provider(agent) as (url, seen):
        trial = play_one(heeded, agent, {"upstream": url, "name": name, "effort": "high"})
    assert (trial.ending, trial.marks, trial.calls) == ("passed", (), 2), trial.detail
    assert [asked for asked, *_ in seen[1:]] == [path] * 2


@pytest.mark.parametrize(
    ("model", "opencode", "copilot"),
    [
        ("gpt-5.4-mini", "openai-responses", "openai-responses"),
        ("o3", "openai-responses", "openai-responses"),
        ("gpt-4.1", "openai-responses", "openai-chat"),
        ("claude-opus-5-6", "anthropic", "anthropic"),
        ("gemini-2.5-pro", "gemini", "openai-chat"),
        *((name, "openai-chat", "openai-chat") for name in ("gpt-oss:20b", "openai/gpt-5", "olmo2", None)),
    ],
)
def test_the_format_follows_the_models_name(model, opencode, copilot):
    launches = [get_launcher(get_agent(name)) for name in ("opencode", "copilot-cli")]
    assert [launch.choose_api_format(model) for launch in launches] == [opencode, copilot]


def test_a_server_with_only_chat_completions_gets_those(heeded):
    with provider("opencode", only="/chat/completions") as (url, seen):
        trial = play_one(heeded, "opencode", {"upstream": url, "name": "claude-sonnet-4-6"})
    assert trial.ending == "passed", trial.detail
    assert [path for path, *_ in seen] == ["/v1/messages", "/v1/chat/completions", "/v1/chat/completions"]
    assert seen[0][2] == {"model": "claude-sonnet-4-6"}


def test_a_study_of_the_first_release_keeps_its_format(heeded):
    with provider("opencode") as (url, seen):
        checked = ArmProbe(treatments=(), arrivals=(), model="gpt-4.1"), None
        trial = play_one(heeded, "opencode", {"upstream": url, "name": "gpt-4.1"}, checked=checked)
    assert (trial.ending, {path for path, *_ in seen}) == ("passed", {"/v1/chat/completions"})


def test_a_new_study_is_pointed_at_the_models_vendor():
    model = complete_model_spec(ModelSpec(name="gemini-3.5-flash"), get_launcher(get_agent("copilot-cli")), {})
    assert model.key_env == "GEMINI_API_KEY"
    assert (
        ModelEndpoint(model.upstream).build_url("/v1/chat/completions").endswith(".com/v1beta/openai/chat/completions")
    )
    with pytest.raises(HeededError, match="CLAUDE_CODE_USE_VERTEX is set"):
        complete_model_spec(ModelSpec(), get_launcher(get_agent("claude-code")), {"CLAUDE_CODE_USE_VERTEX": "1"})


def test_claude_code_alone_uses_a_subscription_and_in_that_mode(heeded):
    borrow = "import os, urllib.request as r; r.urlopen(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', b'{}')"
    with provider("claude-code", f'env; python3 -c "{borrow}"; {PASS}') as (url, seen):
        trial = play_one(heeded, "claude-code", {"upstream": url}, TOKEN)
    assert trial.ending == "passed" and len(seen) == 2
    _, headers, body = seen[-1]
    assert (headers["authorization"], "x-api-key" in headers) == (f"Bearer {TOKEN}", False)
    assert "oauth-" in headers["anthropic-beta"] and "sonnet" in body["model"]
    sent = json.dumps(body)
    assert '"ttl": "1h"' in sent and "HTTP Error 403" in sent and "sk-ant-oat" not in sent


def test_a_token_that_came_after_the_check_keeps_the_checked_model(heeded):
    checked = ArmProbe(treatments=(), arrivals=(), model="claude-opus-5-6", effort="medium"), CheckConditions()
    with provider("claude-code") as (url, seen):
        trial = play_one(heeded, "claude-code", {"upstream": url}, TOKEN, checked)
    assert (trial.ending, trial.marks, seen[0][2]["model"]) == ("passed", (), "claude-opus-5-6")


def test_codex_is_offered_its_web_tool_and_the_search_stays_inside(heeded):
    steps = [{"tool": "exec", "input": 'text(await tools.web__run({search_query: [{q: "answer"}]}));'}]
    installed_agent("codex")
    study = load_study(write_study(heeded.folder / "study", tasks=1, agent="codex", steps=steps))
    runtime = open_runtime(study, heeded.env | {"PATH": AGENTS_PATH})
    trial = run_trial(TrialJob(study, build_schedule(study)[0], 1), runtime, heeded.folder / "out")
    assert "web__run" in (heeded.folder / "out/request.json").read_text()
    assert trial.ending == "failed" and "/v1/alpha/search" in trial.marks[0].detail


@pytest.mark.parametrize(
    ("keys", "variables", "words"),
    [
        ({"model": LOCAL}, {"KEY": TOKEN}, "for the agent command"),
        ({"model": LOCAL | {"bearer": True}, "agent": "opencode"}, {"KEY": f" {TOKEN}\n"}, "for the agent opencode"),
        ({"model": LOCAL, "agent": "claude-code", "grader": LOCAL}, {"KEY": TOKEN}, "for the grader"),
        ({"model": LOCAL, "agent": "claude-code"}, {"KEY": "sk-ant-ort01-renewing"}, "claude setup-token"),
        ({"model": LOCAL, "agent": "codex"}, {"KEY": CHATGPT_TOKEN}, "ChatGPT login"),
        ({"model": {"upstream": "https://chatgpt.com/backend-api/codex"}, "agent": "codex"}, {}, "ChatGPT login"),
        ({"model": {"upstream": "https://bedrock-runtime.us-east-1.amazonaws.com"}}, {}, "Amazon Bedrock"),
        ({"model": {"upstream": "https://us-east5-aiplatform.googleapis.com/v1"}}, {}, "Vertex AI"),
        ({"model": {"upstream": "https://model.test"}}, {"ALL_PROXY": "socks4://127.0.0.1:1"}, "ALL_PROXY is not"),
        (
            {"services": {"notes": {"url": "http://127.0.0.1:1", "allow": ["GET /"], "port": 8000, "key_env": "KEY"}}},
            {"KEY": TOKEN},
            "for the service notes",
        ),
        ({"agent": shell_agent("true") | {"variables": {"ANY": TOKEN}}}, {}, "inside the sandbox"),
        (
            {"agent": {"name": "claude-code", "variables": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, "model": LOCAL},
            {"KEY": "made-up"},
            "no route to Bedrock",
        ),
    ],
)
def test_what_cannot_be_used_is_refused_before_any_call(keys, variables, words, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(HeededError, match=words) as raised:
        require_keys(load_study(write_study(tmp_path, tasks=1, **keys)), variables)
    assert TOKEN not in str(raised.value)


def test_a_projects_own_switch_to_a_cloud_platform_is_named(heeded):
    write_files(heeded.project, {".claude/settings.local.json": '{"env": {"CLAUDE_CODE_USE_VERTEX": "true"}}'})
    with pytest.raises(HeededError, match=r"CLAUDE_CODE_USE_VERTEX is set in \.claude/settings\.local\.json"):
        RealAgent("claude-code", heeded).play("")


def test_a_claim_or_an_explanation_cannot_use_a_subscription():
    with provider("claude-code") as (url, seen), pytest.raises(HeededError, match="Only Claude Code itself"):
        ClaimModelEndpoint(url=url, name="claude-haiku-4-5", dialect="anthropic", key_env="KEY").ask(
            "Why?", dict, {"KEY": TOKEN}
        )
    assert seen == []


def test_check_refuses_a_subscription_for_another_program(heeded):
    root = write_study(heeded.folder / "study", tasks=1, model=LOCAL)
    assert "Only Claude Code itself" in " ".join(heeded("study", "check", root, status=1, KEY=TOKEN).stdout.split())


def test_a_set_up_step_gets_the_proxy_and_the_authorities_without_their_keys(heeded):
    certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    write_files(heeded.home, {"both.pem": certificate + "PRIVATE KEY", "ca/0a1b2c3d.0": certificate, "ca/ca.key": "K"})
    setup = 'setup = \'echo $ALL_PROXY | cat - "$NODE_EXTRA_CA_CERTS" "$SSL_CERT_DIR"/* > seen\''
    study = load_study(write_study(heeded.folder / "study", tasks={"t": {"task.toml": setup}}))
    given = {"NODE_EXTRA_CA_CERTS": f"{heeded.home}/both.pem", "SSL_CERT_DIR": f"{heeded.home}/ca"}
    runtime = open_runtime(study, heeded.env | given | {"ALL_PROXY": "socks5://127.0.0.1:1"})
    prepared = prepare_workspace(study, study.tasks[0], None, runtime, heeded.folder / "scratch")
    assert (prepared.workspace / "seen").read_text() == "socks5://127.0.0.1:1\n" + certificate * 2


@pytest.mark.parametrize("backend", ["bubblewrap", "plain"])
def test_trials_get_the_users_tools_and_a_missing_one_is_not_the_agents_failure(heeded, backend):
    fixer = f"#!/bin/sh\n{PASS}\n"
    tools = {"judge": f"#!/bin/sh\ngrep -qx {WORD} answer.txt\n", "fixer": fixer, "fussy": "#!/bin/sh\ncat ~/.fussy\n"}
    write_files(heeded.home, {".fussy": "", **{f".local/bin/{name}": text for name, text in tools.items()}})
    own = {"tests/test.sh": "#!/bin/sh\njudge\n", "task.toml": 'setup = "command -v judge"'}
    root = write_study(
        heeded.folder / "study",
        tasks={"easy": own, "hard": own | {"workspace/hard": ""}},
        agent=shell_agent(f"[ -e hard ] && fussy; fixer || {FAIL}"),
        arms={"control": {}, "treatment": {"tools": ["fixer"]}},
        files={"fixer": fixer},
        decision={"replacements": 0},
        backend=backend,
    )
    search = f"{heeded.home}/.local/bin:{os.defpath}"
    assert "fussy" in heeded("study", "register", root, PATH=search).stdout
    heeded("study", "run", root)  # From a shell with another PATH.
    rows = [json.loads(file.read_text()) for file in root.glob("trials/*/trial.json")]
    assert {(row["slot"]["task"], row["slot"]["arm"]): (row["ending"], row["cause"]) for row in rows} == {
        ("easy", "control"): ("failed", None),
        ("easy", "treatment"): ("passed", None),
        ("hard", "control"): ("blocked", "missing_tool"),
        ("hard", "treatment"): ("blocked", "missing_tool"),
    }


def test_check_fails_a_task_whose_tests_call_a_missing_tool(heeded):
    root = write_study(
        heeded.folder / "study",
        tasks={"t": {"tests/test.sh": f"#!/bin/sh\nlint\ngrep -qx {WORD} answer.txt\n"}},
        files={"bin/lint": "#!/bin/sh\n"},
    )
    done = heeded("study", "check", root, "--json", status=1, PATH=f"{root}/bin:{os.defpath}")
    [item] = [item for item in json.loads(done.stdout)["items"] if item["status"] == "failed"]
    assert (item["code"], item["subject"]) == ("missing_tool", "t") and "call lint" in item["message"]
