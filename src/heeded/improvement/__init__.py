"""`heeded improve`: searches for a better text of a skill's description or an instruction file, by replays."""
