"""The parts of `drill.py`: the kinds of work, the troubles that they meet, and the oracles."""
