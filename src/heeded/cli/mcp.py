"""`heeded mcp`."""

import sys

import click

from heeded.cli.context import current_place, json_option
from heeded.cli.output import print_json
from heeded.evidence.prerequisites import require_extra


@click.command("mcp")
@json_option
def command(as_json: bool) -> None:
    """Answer an agent over MCP, on standard input and output. The project is the working directory.

    With --json it prints the entry for an agent's list of servers, and ends.
    """
    require_extra("mcp", "The MCP server")
    if as_json:
        print_json({"mcpServers": {"heeded": {"command": sys.executable, "args": ["-P", "-m", "heeded", "mcp"]}}})
        return
    if sys.stdin.isatty():
        click.echo("Waiting for an MCP client; Ctrl-D ends. For an agent's settings, run: heeded mcp --json", err=True)
    from heeded.mcp.server import serve

    place = current_place()
    serve(place.environment, place.data)
