"""The cases of benchmarks/limits.py, and the bench that they run on."""
