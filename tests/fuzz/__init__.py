"""Fuzzing heeded's parsers. The suite and `benchmarks/fuzz.py` share these targets."""
