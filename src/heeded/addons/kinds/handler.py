"""The questions that callers ask about a kind of add-on. Each kind's module overrides those that apply to it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from heeded.addons.discovery import AgentScan, DiscoveredAddon
from heeded.addons.recognition import CapturedRun, ProbeSubject
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AgentLayout, DeliveryBudget, PluginLocation
from heeded.model.addon import Addon, DeliveryRule
from heeded.model.records import Finding
from heeded.model.results import AddonDelivery
from heeded.util.errors import HeededError

if TYPE_CHECKING:
    from heeded.addons.installation import InstallTarget


class KindHandler:
    """How one kind of add-on is found, validated, installed, recognised in a request and switched off.

    The defaults describe a kind for which heeded does none of that.
    """

    noun: str
    """What messages call an add-on of this kind."""
    verb: str = "loaded"
    """What messages call its use."""
    shown_by: Literal["runs", "activity"] | None = None
    """How history shows its use. With None, history is not read for it, and its use is unknown."""
    rule_unit: Literal["run", "turn"] | None = None
    """What its rules are checked against. With None, it can have no rules."""
    has_own_file: bool = False
    """Whether it is a text in a file of its own, such as a SKILL.md."""
    is_settings_entry: bool = False
    """Whether it is an entry in a settings file, in which case the kind implements `remove_entry`."""
    is_probed: bool = False
    """Whether a probe looks for it, in which case the kind implements `judge`."""
    is_studied: bool = False
    """Whether a study counts it among the add-ons of a workspace."""
    is_chosen: bool = False
    """Whether the model chooses it from a listing, by its name."""

    def discover(self, scan: AgentScan) -> Iterable[DiscoveredAddon]:
        """Find the add-ons in the places where the agent looks, outside plugins, in its order of precedence."""
        return ()

    def discover_in_plugin(
        self, scan: AgentScan, layout: AgentLayout, plugin: PluginLocation
    ) -> Iterable[DiscoveredAddon]:
        return ()

    def discover_last(self, scan: AgentScan) -> Iterable[DiscoveredAddon]:
        """Find the add-ons that depend on what all the other kinds have read."""
        return ()

    def find_faults(self, scan: AgentScan, found: DiscoveredAddon) -> Iterable[DeliveryRule]:
        """Find the mistakes that are the same for every agent, such as a file that the add-on needs and lacks."""
        return ()

    def normalize_name(self, name: str) -> str:
        """Return the form in which a name on disk can be compared with one in history."""
        return name

    def has_one_winner(self, layout: AgentLayout | None) -> bool:
        """Return whether the agent takes only the first of several that have the same name."""
        return False

    def explain_unread(self, agent: Agent, addon: Addon) -> DeliveryRule:
        """Say that the agent does not look where the add-on is, and how to fix that."""
        return DeliveryRule(f"{agent.title} does not read {addon.path}", f"install it for {agent.title} too")

    def validate(self, addon: Addon) -> list[Finding]:
        """Draft a finding for each way in which its file departs from the kind's specification."""
        return []

    def install(self, source: Path, target: "InstallTarget") -> list[Path]:
        """Install what `source` holds of this kind, and return the paths that were written."""
        raise HeededError(f"heeded cannot install the {self.noun} {source}. Put it among the task's files.")

    def complete_subject(
        self, subject: ProbeSubject, agent: Agent, environment: UserEnvironment, budget: DeliveryBudget
    ) -> ProbeSubject:
        """Add to a subject what `judge` needs for this kind."""
        return subject

    def judge(self, subjects: Sequence[ProbeSubject], run: CapturedRun) -> dict[ProbeSubject, AddonDelivery]:
        """Judge how much of each add-on reached the model."""
        return {}

    def judge_by_parts(
        self, subjects: Sequence[ProbeSubject], judged: Mapping[ProbeSubject, AddonDelivery]
    ) -> dict[ProbeSubject, AddonDelivery]:
        """Judge add-ons that reach the model only through others, after every kind's `judge` has run."""
        return {}

    def remove_entry(self, addon: Addon, settings: dict[str, Any]) -> None:
        """Remove the add-on from the values of the settings file that defines it."""
