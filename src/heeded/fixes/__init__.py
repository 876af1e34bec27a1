"""Plan, apply and undo edits to the user's set-up. Start at `skill_switches.py`."""
