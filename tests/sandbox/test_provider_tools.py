"""The gateway's record of tools that run at the provider."""

import json

import httpx
import pytest
from support.model_calls import model_call

from heeded.sandbox.gateway import ModelGateway, read_calls
from heeded.sandbox.script import ModelScript

OWN = {"type": "function", "name": "web_search"}
HOSTED_SHELL = {"type": "shell", "environment": {"type": "container_auto"}}
CASES = [
    ("anthropic", {"tools": [{"name": "web_search"}, {"type": "bash_20250124", "name": "bash"}]}, ()),
    ("anthropic", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, ("web_search_20250305",)),
    ("anthropic", {"mcp_servers": [{"type": "url", "name": "notes"}]}, ("mcp_servers",)),
    ("openai-responses", {"tools": [OWN, {"type": "shell"}, {"type": "tool_search", "execution": "client"}]}, ()),
    ("openai-responses", {"tools": [{"type": "web_search"}, HOSTED_SHELL, 7, {"type": []}]}, ("shell", "web_search")),
    ("openai-responses", {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}, ("mcp",)),
    ("openai-chat", {"web_search_options": {}}, ("web_search_options",)),
    ("gemini", {"tools": [{"functionDeclarations": [], "urlContext": None}, {"googleSearch": {}}]}, ("googleSearch",)),
]


@pytest.mark.parametrize(("api_format", "fields", "expected"), CASES)
def test_they_are_recorded_before_a_call_is_admitted(api_format, fields, expected, tmp_path):
    path, body = model_call(api_format)
    at_admission, log = [], tmp_path / "log"
    with ModelGateway(ModelScript(()), None, 0, log=log, admit=at_admission.append) as gateway:
        httpx.post(gateway.url + path, json=json.loads(body) | fields, trust_env=False, verify=False)
    assert [call.provider_tools for call in (*at_admission, *read_calls(log))] == [expected, expected]
