"""The hook that blocks what an enforced line forbids. `heeded.fixes.enforcing` installs it.

Start with `hook`, which the agents run, and which lets most calls pass before anything else is imported. `judging`
asks the judge of `heeded.rules` about the rest, and `history` reads the transcript where a rule needs it. `timing` says
when a rule can be enforced, and `records` holds the rules as they were frozen.
"""
