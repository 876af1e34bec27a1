name: Skills

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: 22
      - name: Install heeded
        env:
          # A repository variable: git+https://HOST/OWNER/heeded@COMMIT. heeded is not on PyPI.
          HEEDED_SOURCE: ${{ vars.HEEDED_SOURCE }}
        run: pipx install "${HEEDED_SOURCE:?Set this repository variable to the git URL of heeded}"
      - name: Install the sandbox
        run: |
          sudo apt-get update
          sudo apt-get install --yes bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install the agents
        run: npm install --global @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3

      - name: Every skill is valid
        id: catalog
        run: heeded catalog skills --strict
      - name: Every skill reaches the model
        id: probe
        run: |
          mkdir -p .claude .agents
          cp -R skills .claude/
          cp -R skills .agents/
          heeded probe --agent claude-code --agent codex --check heeded-baseline.json
