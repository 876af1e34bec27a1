"""Whether a model chooses an add-on unprompted, measured on the study machinery.

Start with `measuring`, which takes a `plan.Question` (a `subject`, `cases` and `arms`) through these steps:

1. `registering` runs the `free_checks` (a probe and the `smoke` check) and the `prompt_lint`, and writes a study.
2. `controls` and then `playing` spend on the real model.
3. `detector` reads each trial, `tallying` makes the rates, and `gate` holds them against the thresholds.

`records` has the answer, and `kept_results` counts it again from a folder.
"""
