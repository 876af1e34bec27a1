"""Grade a trial by a task's rules, which its tests apply, and by its criteria, which need a model.

Start with `extension.py`, which joins a study, and `inputs.py`. `grade.py` applies the rules, and `model_grader.py` the
criteria. `case_import.py` and `translation.py` turn other tools' eval cases into tasks with graders.
"""
