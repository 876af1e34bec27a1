"""What to use next, and the log of what came of it.

Start at `asking`, which ranks what is `installed` by `relevance` and `propensity`. `log_writing` and `log_reading` keep
matches and feedback. `tick` judges `observers` unattended, and `review` finds `gaps` and makes `proposals`.
"""
