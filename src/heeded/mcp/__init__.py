"""The face for agents: heeded's questions as MCP tools.

Start with `tools`, which has one method for each. `server` hands them to the SDK, `bounds` cuts their answers to size,
and `standard_input` limits what comes in.
"""
