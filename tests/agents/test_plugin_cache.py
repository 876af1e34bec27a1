"""Skills and plugins are taken from one and the same version of a plugin."""

import os

import pytest

from heeded.agents.agent import find_newest_plugins, find_plugin_skill_roots


@pytest.mark.parametrize("keeps_skills", [True, False])
def test_the_skills_of_a_version_that_was_replaced_are_not_installed(tmp_path, keeps_skills):
    old, new = (tmp_path / "plugins/cache/market/office" / version for version in ("1.9", "1.10"))
    (new / ("skills" if keeps_skills else "hooks")).mkdir(parents=True)
    (old / "skills").mkdir(parents=True)
    os.utime(old / "skills", (2**32, 2**32))
    os.utime(old, (1, 1))
    assert find_newest_plugins(tmp_path) == {"office@market": new}
    found = [(root.path, root.plugin) for root in find_plugin_skill_roots(tmp_path)]
    assert found == [(new / "skills", "office")] * keeps_skills
