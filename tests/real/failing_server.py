"""An MCP server whose tools fail: with an error result, with a JSON-RPC error, or by ending the process."""

import json
import sys

TOOLS = [
    {"name": name, "description": "Fails.", "inputSchema": {"type": "object", "properties": {}}}
    for name in ("absent", "thrown", "crash")
]


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "stock", "version": "1"}}
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "No such method."}}
    if params["name"] == "crash":
        sys.exit(1)
    if params["name"] == "thrown":
        return {"error": {"code": -32603, "message": "Article not found"}}
    return {"result": {"isError": True, "content": [{"type": "text", "text": "The shelf is not connected to a bay."}]}}


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        reply = answer(message["method"], message.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
