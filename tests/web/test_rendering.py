"""What a template does to anyone's text."""

import pytest

from heeded.web import rendering


@pytest.mark.parametrize("mark", ["061c", "200e", "200f", "202e", "2066"])
def test_a_direction_mark_is_shown_as_its_escape(mark):
    template = rendering._create_jinja_environment().from_string("{{ name }}")
    assert template.render(name=f"a{chr(int(mark, 16))}b\n.") == f"a\\u{mark}b\n."
