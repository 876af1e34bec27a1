"""The interface for agents: heeded's queries as MCP tools.

Start at `tools.py`, which has one method for each tool and limits the size of their answers. `server.py` registers them
with the SDK.

The server was tried with versions 2.0.0 and 2.4.1 of the SDK.
"""
