"""Finding the program behind a name, and running it from under the hidden home."""

import hashlib
import json
import os

import pytest
from support.real_agents import bubblewrap_program

from heeded.agents.launch import AgentInvocation, AgentLauncher
from heeded.sandbox.agent_run import AgentRunSpec, find_agent, run_agent
from heeded.sandbox.backend import HOME, WORKSPACE, SandboxMount
from heeded.sandbox.backends import BACKENDS, open_backend
from heeded.sandbox.executables import NotInstalledError, compute_cached, find_executable, read_npm_version
from heeded.util.errors import HeededError

REAL = "#!/bin/sh\necho real\n"
MANAGER = '#!/bin/sh\n[ "$1 $2" = "which tool" ] && echo "$HOME/real/tool"\n'
SHIMS = {
    "variable": '#!/bin/sh\nexec "$HOME/real/tool" --flag "$@"\n',
    "tilde": '#!/bin/bash\r\nA=1 ~/real/tool "${@}"\r\n',
    "assigned": '#!/usr/bin/env bash\nROOT="${HOME}/real"\nexec env A=1 \\\n  "$ROOT/tool" "$@"\n',
    "beside": '#!/bin/sh\nexec "$(dirname "$0")/../real/tool" "$@"\n',
    "above": '#!/bin/sh\nTOP="$(cd "$(dirname "$0")/.." && pwd)"\nexec "$TOP/real/tool" --mode quick "$@"\n',
    "pnpm": '#!/bin/sh\nbasedir=$(dirname "$(echo "$0" | sed -e \'s,\\\\,/,g\')")\n'
    'exec node  "$basedir/../real/tool" "$@"\n',
    "asdf": '#!/usr/bin/env bash\nexec asdf exec "tool" "$@" # asdf_allow\n',
    "mise": "mise",
    "volta": "volta-shim",
    "link": "../real/tool",
}


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("kind", SHIMS)
def test_a_shim_leads_to_the_program(kind, tmp_path):
    real, shim = program(tmp_path / "real/tool", REAL), tmp_path / "bin/tool"
    for manager in ("asdf", "mise", "volta", "volta-shim"):
        program(tmp_path / "bin" / manager, MANAGER)
    program(shim, SHIMS[kind]) if SHIMS[kind].startswith("#!") else shim.symlink_to(SHIMS[kind])
    found = find_executable("tool", {"HOME": str(tmp_path), "PATH": str(shim.parent)})
    assert (found.found, found.path, found.digest) == (shim, real, hashlib.sha256(REAL.encode()).hexdigest())


@pytest.mark.parametrize("command", ['"$(find-it)"', '/bin/sh "$UNKNOWN/cli"', "/usr/bin/env launcher tool"])
def test_an_unclear_wrapper_is_passed_over_or_refused(command, tmp_path, monkeypatch):
    real = program(tmp_path / "real/tool", REAL)
    program(tmp_path / "bin/tool", f'#!/bin/sh\nexec {command} "$@"\n')
    assert find_executable("tool", {"PATH": f"{tmp_path}/bin:{real.parent}"}).path == real
    with pytest.raises(HeededError, match="is a wrapper"):
        find_executable("tool", {"PATH": f"{tmp_path}/bin"})
    monkeypatch.chdir(real.parent)
    with pytest.raises(NotInstalledError):
        find_executable("tool", {"PATH": ".:"})


def npm_install(folder, *, nested=False):
    package = folder / "node_modules/@maker/tool"
    manifest = {"version": "2.3.4", "bin": {"tool": "./cli.js"}, "optionalDependencies": {"native": "1", "other": "1"}}
    program(package / "package.json", json.dumps(manifest))
    native = (package if nested else folder) / "node_modules/native"
    program(native / "package.json", '{"dependencies": {"@maker/tool": "2"}}')
    return program(package / "cli.js", REAL), program(native / "bin/engine", REAL)


def test_an_npm_digest_covers_the_package_and_its_dependencies_wherever_they_lie(tmp_path):
    (loader, engine), (twin, _) = npm_install(tmp_path / "a"), npm_install(tmp_path / "b", nested=True)

    def digest(path):
        return find_executable(str(path), {}, tmp_path / "data").digest

    program(tmp_path / "a/node_modules/unrelated/package.json", "{}")
    digests = [digest(loader)]
    assert digest(twin) == digests[0]
    for changed in (engine, loader.with_name("chunk.js")):
        program(changed, "other")
        digests.append(digest(loader))
    assert len(set(digests)) == 3


def test_a_package_states_the_version_of_its_own_command_only(tmp_path):
    loader, engine = npm_install(tmp_path)
    paths = (loader, engine, program(loader.with_name("carried"), REAL), program(tmp_path / "tool", REAL))
    assert [read_npm_version(path) for path in paths] == ["2.3.4", None, None, None]


def test_a_fact_is_kept_until_the_file_is_replaced(tmp_path):
    real, data = program(tmp_path / "tool", REAL), tmp_path / "data"
    assert [compute_cached(data, "fact", real, lambda value=value: value) for value in (None, "a", "b")] == [
        None,
        "a",
        "a",
    ]
    twin = program(tmp_path / "twin", REAL)
    os.utime(twin, ns=(0, real.stat().st_mtime_ns))
    twin.replace(real)
    assert compute_cached(data, "fact", real, lambda: "c") == "c"


@pytest.mark.parametrize("name", BACKENDS)
def test_an_agent_under_the_home_runs_with_its_interpreter_and_neighbours(name, heeded):
    prefix = heeded.home / ".nvm/versions/node/v22"
    program(prefix / "bin/node", '#!/bin/sh\n. "$1"\n')
    program(prefix / "lib/node_modules/tool-native/version", "tool 1.2.3\n")
    code = f'cat "$(dirname "$(readlink -f "$1")")/../tool-native/version"; echo "[$IS_SANDBOX]"; ls {heeded.home}'
    program(prefix / "lib/node_modules/tool/cli.js", f"#!/usr/bin/env node\n{code}\n")
    (prefix / "bin/tool").symlink_to("../lib/node_modules/tool/cli.js")
    launch = AgentLauncher(
        executable="tool",
        api_format="anthropic",
        invocation=lambda job: AgentInvocation(arguments=[], variables={"IS_SANDBOX": "1"}, stdin=""),
        tool_for=None,
        skills_folder="",
        instruction_file="",
        version_line="tool {}",
    )
    variables = heeded.env | {"PATH": f"{prefix}/bin:{bubblewrap_program().parent}"}
    backend, fresh = open_backend(name, variables), heeded.folder / "fresh"
    fresh.mkdir()
    home, workspace = SandboxMount(fresh, HOME, "write"), SandboxMount(heeded.project, WORKSPACE)

    agent = find_agent(launch, backend, variables, heeded.data)
    result = run_agent(backend, agent, AgentRunSpec(home=home, workspace=workspace, model_socket=HOME, prompt=""))

    assert result.stdout.decode() == ("tool 1.2.3\n[1]\n" if backend.isolated else "tool 1.2.3\n[]\nproject\n")
    assert [(each.name, each.version) for each in result.receipt.programs] == [("tool", "1.2.3"), ("node", None)]
