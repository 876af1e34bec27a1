"""Build the hook, a shell script that all agents share, and maintain its privacy filter.

The filter is a list by which the hook drops the payloads of excluded and forgotten sessions before they reach the
spool. Each line holds a kind and the `cksum` of a name, so the list contains no names. heeded writes the kinds `folder`
and `forgotten`. The hook adds `excluded` for each session that starts in one of those folders.
"""

from collections.abc import Iterable
from importlib.resources import files as resources
from pathlib import Path

from heeded.agents import list_agents
from heeded.agents.agent import Agent
from heeded.agents.hook_setup import HookInstaller, HookInstallSpec
from heeded.ingest import spool
from heeded.model.vocabulary import OWN_HOOK_SCRIPT
from heeded.store.data_folder import FILTER_SUMS
from heeded.store.policy import PrivacyPolicy, expand_path_forms
from heeded.util.atomic_writes import replace_atomically
from heeded.util.errors import HeededError

_AFTER_READING = "size=${#record}\n"


def get_hook_script_path(data: Path) -> Path:
    return data / "hooks" / OWN_HOOK_SCRIPT


def build_hook_script(*, filters: bool) -> str:
    """Return the hook's text.

    Filtering starts more programs, so it is included only once there is something to filter.
    """
    limits = " ".join(f"{name}={value}" for name, value in spool.LIMITS.items())
    code = resources(__package__).joinpath("hook.sh").read_text(encoding="utf-8")
    if filters:
        added = resources(__package__).joinpath("filter.sh").read_text(encoding="utf-8")
        code = code.replace(_AFTER_READING, added + _AFTER_READING)
    return f"# Written by `heeded hooks install`.\n{limits}\n{code}"


def is_script_current(data: Path) -> bool:
    current = (build_hook_script(filters=filters).encode() for filters in (False, True))
    return get_hook_script_path(data).is_file() and get_hook_script_path(data).read_bytes() in current


def list_agents_with_hooks() -> list[Agent]:
    return [agent for agent in list_agents() if agent.part("hooks", "SETUP") and agent.hook_reader()]


def get_hook_setup(agent: Agent, data: Path) -> tuple[HookInstaller, HookInstallSpec]:
    """Return how an agent's hooks are configured and the hook to install, or raise if heeded has no hook for it."""
    setup, reader = agent.part("hooks", "SETUP"), agent.hook_reader()
    if not setup or not reader:
        names = ", ".join(other.name for other in list_agents_with_hooks())
        raise HeededError(f"heeded has no hook for {agent.name}. Use one of: {names}.")
    return setup, HookInstallSpec(
        agent.name, reader.events, get_hook_script_path(data), spool.get_hook_folder(data, agent.name), spool.LIMITS
    )


_POLYNOMIAL = 0x104C11DB7


def update_filter(data: Path, policy: PrivacyPolicy, forgotten: Iterable[str] = ()) -> None:
    """Update the filter list from the policy, and make the installed hook use it. The caller holds the scan lock."""
    file = data / FILTER_SUMS
    listed = set(file.read_text("ascii", "ignore").splitlines()) if file.exists() else set()
    folders = {
        f"folder {_compute_cksum(spelling)}" for folder in policy.excluded for spelling in expand_path_forms(folder)
    }
    is_lifted = any(line.startswith("folder ") and line not in folders for line in listed)
    lines = {line for line in listed if not is_lifted or line.startswith("forgotten ")}
    lines |= folders | {f"forgotten {_compute_cksum(session)}" for session in forgotten}
    if lines != listed:
        replace_atomically(file, "".join(f"{line}\n" for line in sorted(lines)).encode())
    script = get_hook_script_path(data)
    if lines and script.is_file() and script.read_bytes() == build_hook_script(filters=False).encode():
        replace_atomically(script, build_hook_script(filters=True).encode())


def _compute_cksum(name: str) -> str:
    """Return what POSIX `cksum` prints for a name. It is the only digest that every system's shell has."""
    data, crc = name.encode(errors="replace"), 0
    for byte in data + len(data).to_bytes((len(data).bit_length() + 7) // 8, "little"):
        crc ^= byte << 24
        for _ in range(8):
            crc = crc << 1 ^ (_POLYNOMIAL if crc >> 31 else 0)
    return f"{crc ^ 0xFFFFFFFF} {len(data)}"
