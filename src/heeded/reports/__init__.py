"""Query the store and return typed records, which the CLI, the web pages and the MCP server render.

Start at `tally.py`, which gathers the history of each add-on, and then read `main_report.py`. Each sub-package answers
one family of questions. The other modules are shared by several reports, or serve the command of the same name.
"""
