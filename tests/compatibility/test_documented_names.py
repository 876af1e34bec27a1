"""The Python names and the routes that the user docs show. `tests/mcp_server` checks the MCP tools."""

import re
from operator import attrgetter

from support.live import serving

import heeded
import heeded.conformance
import heeded.extend

PYTHON_NAMES = """
    runs sessions scan HeededError Finding Locator Resource Run ScanResult Session Tokens conformance.check
    extend.Ability extend.Agent extend.SkillRoot extend.FileReader extend.HookReader extend.TelemetryReader
    extend.Activation extend.Prompt extend.Result extend.ShellCall extend.FileCall extend.TurnEnd extend.Loaded
    extend.McpCall extend.Usage extend.Described extend.read_rows extend.seconds extend.skill_version extend.catalog_of
    extend.SourceReading.track_at extend.SourceReading.offer extend.SourceReading.instructions
    extend.UserEnvironment.folder extend.UserEnvironment.project
"""
ROUTES = """
    /api/report /api/runs /api/runs/* /api/sessions /api/addons/* /api/status /api/pages/overview /api/pages/addon
    /api/pages/runs /api/pages/runs/* /api/pages/compare /api/pages/source /api/pages/catalog /api/pages/advisor
    /api/pages/sources /api/pages/studies /api/pages/studies/* /api/pages/studies/*/trials/*
    /api/pages/studies/triggers/*
"""


def is_defined(name, owner=heeded):
    try:
        attrgetter(name)(owner)
    except AttributeError:
        return False
    return True


def test_the_python_names_exist():
    assert [name for name in PYTHON_NAMES.split() if not is_defined(name)] == []
    assert not is_defined("extend.SourceReading.no_such_method")
    reading = heeded.extend.SourceReading(print)
    assert is_defined("on_call", reading) and is_defined("unknown", reading)


def test_the_routes_exist(heeded):
    with serving(heeded) as (http, _):
        paths = http.get("/api/openapi.json").json()["paths"]
    assert set(ROUTES.split()) <= {re.sub(r"{\w+(:\w+)?}", "*", path) for path in paths}
