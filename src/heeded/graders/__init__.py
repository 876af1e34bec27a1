"""Grade a trial by a task's rules, which its tests apply, and by its criteria, which need a model.

Start with `inputs.py`. `grade.py` applies the rules, and `extension.py` has a model grade the criteria in a study.
`case_import.py` turns other tools' eval cases into tasks with graders.
"""
