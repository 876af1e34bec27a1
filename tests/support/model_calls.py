"""Requests to a model, written out in each API format from the vendors' references."""

import json

PATHS = {
    "anthropic": "/v1/messages?beta=true",
    "openai-responses": "/v1/responses",
    "openai-chat": "/v1/chat/completions",
    "gemini": "/v1beta/models/m:generateContent",
}
SCHEMA = {"type": "object"}


def model_call(api_format, prompt="Go.", results=(), tools=("shell",), stream=False):
    """Path and body of a conversation in which the model has called `shell` once for each of `results`."""
    body = _BODIES[api_format](prompt, list(enumerate(results)), tools)
    if api_format == "gemini":
        path = "/v1beta/models/m:streamGenerateContent?alt=sse" if stream else PATHS[api_format]
        return path, json.dumps(body).encode()
    return PATHS[api_format], json.dumps(body | {"model": "m", "stream": stream}).encode()


def _anthropic(prompt, results, tools):
    messages = [{"role": "user", "content": prompt}]
    for n, result in results:
        use = {"type": "tool_use", "id": f"c{n}", "name": "shell", "input": {"n": n}}
        answer = {"type": "tool_result", "tool_use_id": f"c{n}", "content": [{"type": "text", "text": result}]}
        said = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Next."}, use]
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": [answer]}]
    return {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": messages,
        "tools": [{"name": name, "description": "A tool.", "input_schema": SCHEMA} for name in tools],
        "output_config": {"effort": "low"},
    }


def _responses(prompt, results, tools):
    items = [{"role": "user", "content": [{"type": "input_text", "text": prompt}]}]
    for n, result in results:
        items += [
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Next."}]},
            {"type": "reasoning", "summary": [], "content": None},
            {"type": "function_call", "call_id": f"c{n}", "name": "shell", "arguments": json.dumps({"n": n})},
            {"type": "function_call_output", "call_id": f"c{n}", "output": result},
        ]
    return {
        "instructions": "Be brief.",
        "input": items,
        "tools": [{"type": "function", "name": name, "description": "A tool.", "parameters": SCHEMA} for name in tools],
        "reasoning": {"effort": "low"},
    }


def _chat(prompt, results, tools):
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": prompt}]
    for n, result in results:
        call = {"id": f"c{n}", "type": "function", "function": {"name": "shell", "arguments": json.dumps({"n": n})}}
        messages += [
            {"role": "assistant", "content": "Next.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{n}", "content": result},
        ]
    functions = [{"name": name, "description": "A tool.", "parameters": SCHEMA} for name in tools]
    return {
        "messages": messages,
        "tools": [{"type": "function", "function": function} for function in functions],
        "reasoning_effort": "low",
    }


def _gemini(prompt, results, tools):
    contents = [{"role": "user", "parts": [{"text": prompt}]}]
    for n, result in results:
        call = {"functionCall": {"id": f"c{n}", "name": "shell", "args": {"n": n}}}
        answer = {"functionResponse": {"id": f"c{n}", "name": "shell", "response": {"output": result}}}
        said = [{"text": "Hm.", "thought": True}, {"text": "Next."}, call]
        contents += [{"role": "model", "parts": said}, {"role": "user", "parts": [answer]}]
    functions = [{"name": name, "description": "A tool.", "parametersJsonSchema": SCHEMA} for name in tools]
    return {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": contents,
        "tools": [{"functionDeclarations": functions}],
        "generationConfig": {"thinkingConfig": {"thinkingLevel": "LOW"}},
    }


_BODIES = {"anthropic": _anthropic, "openai-responses": _responses, "openai-chat": _chat, "gemini": _gemini}
