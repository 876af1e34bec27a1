"""Plan, apply and undo edits to the user's set-up. Start at `repairs.py`.

`repairs`, `improvements`, `unused`, `switching` and `hooks` decide what to edit. `planning` turns edits into changes to
files, with the help of `settings_text`. `journal` applies and undoes those, and `proof` checks the result.
"""
