"""The interface for agents: heeded's queries as MCP tools.

Start at `tools.py`, which has one method for each tool. `server.py` registers them with the SDK, and `truncation.py`
limits the size of their answers.

The server was tried with versions 2.0.0 and 2.4.1 of the SDK.
"""
