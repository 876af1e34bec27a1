"""What a launch writes, and what it leaves alone."""

import pytest
from support.real_agents import AGENTS

from heeded.agents import get_agent
from heeded.agents.launch import HeadlessRunSpec, get_launcher
from heeded.agents.settings_files import load_settings
from heeded.util.errors import HeededError


def invocation(name, home):
    job = HeadlessRunSpec(
        home=home, workspace=home / "work", base_url="http://127.0.0.1:1", key="made-up-key", prompt="Go."
    )
    return get_launcher(get_agent(name)).invocation(job)


@pytest.mark.parametrize("name", AGENTS)
def test_the_key_is_only_in_a_variable(name, tmp_path):
    made = invocation(name, tmp_path)
    assert "made-up-key" in made.variables.values()
    assert "made-up-key" not in repr([made.arguments, made.files, made.settings])


def test_settings_are_merged_into_the_copy_and_never_through_a_link(tmp_path):
    original, copy = tmp_path / "dotfiles.json", tmp_path / "home/.gemini/settings.json"
    text = '\ufeff{ // Mine\r\n"privacy": {"page": "http://a/*b*/"} /* and */ }'
    original.write_bytes(text.encode())
    copy.parent.mkdir(parents=True)
    copy.symlink_to(original)
    invocation("gemini-cli", tmp_path / "home").write_files(tmp_path / "home")
    assert load_settings(copy)["privacy"] == {"page": "http://a/*b*/", "usageStatisticsEnabled": False}
    assert original.read_bytes() == text.encode()


def test_a_linked_folder_is_refused(tmp_path):
    for folder in ("dotfiles", "home"):
        (tmp_path / folder).mkdir()
    (tmp_path / "home/.gemini").symlink_to(tmp_path / "dotfiles")
    with pytest.raises(HeededError, match="leads out of"):
        invocation("gemini-cli", tmp_path / "home").write_files(tmp_path / "home")
    assert list((tmp_path / "dotfiles").iterdir()) == []


@pytest.mark.parametrize("text", ["{oops", "[]"])
def test_broken_settings_are_kept(text, tmp_path):
    path = tmp_path / ".gemini/settings.json"
    path.parent.mkdir()
    path.write_text(text)
    invocation("gemini-cli", tmp_path).write_files(tmp_path)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("name", "output", "version"),
    [
        ("codex", "WARNING: needs 1.2.3\ncodex-cli 0.178.0-alpha.2\n", "0.178.0-alpha.2"),
        ("copilot-cli", "GitHub Copilot CLI 1.0.102-3.\r\nRun 'copilot update'.", "1.0.102-3"),
        ("gemini-cli", "SyntaxError\n\nNode.js v16.2.0\n", None),
    ],
)
def test_a_version_is_taken_only_from_its_own_line(name, output, version):
    assert get_launcher(get_agent(name)).parse_version(output) == version


def test_an_agent_without_a_launch_is_named():
    with pytest.raises(HeededError, match="cannot start Qoder"):
        get_launcher(get_agent("qoder"))
