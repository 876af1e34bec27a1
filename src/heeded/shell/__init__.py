"""Works out what a command line reads, runs and writes. It is pure: it touches neither the disk nor the environment.

Start with `analysis.find_file_uses`. `parser` builds the `syntax` tree, `planner` turns that into a `plan` of steps,
and `exit_status` infers each step's status from the command's exit status and its `output`.
"""
