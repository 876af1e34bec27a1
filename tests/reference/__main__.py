"""Write the generated pages of docs/reference. `make docs` runs this."""

from pathlib import Path

from reference import agent_sources, commands, findings, limits, study_toml

FOLDER = Path(__file__).resolve().parents[2] / "docs/reference"
PAGES = {
    "agent-sources.md": agent_sources.build_page,
    "commands.md": commands.build_page,
    "findings.md": findings.build_page,
    "limits.md": limits.build_page,
    "study-toml.md": study_toml.build_page,
}

if __name__ == "__main__":
    for name, build_page in PAGES.items():
        (FOLDER / name).write_text(build_page(), encoding="utf-8")
