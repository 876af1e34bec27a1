"""Grade a trial by a task's rules, which its tests apply, and by its criteria, which need a model.

Start with `inputs.py`. `grade.py` applies the rules, and `model_grader.py` the criteria.
"""
