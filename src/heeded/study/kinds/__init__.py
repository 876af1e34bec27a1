"""Kinds of study that ask their own question with the shared ledger, trials and runner. Start with `trigger/`."""
