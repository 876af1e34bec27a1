"""The interface for agents: heeded's queries as MCP tools.

Start at `tools.py`, which has one method for each tool. `server.py` registers them with the SDK, and `truncation.py`
limits the size of their answers.
"""
