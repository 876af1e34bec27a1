"""Confidence intervals, verdicts and power. It is pure: numbers in, records out. docs/statistics.md gives the
reasoning.

Start with `records` and `analysis`. `tables` turns a table of trials into arrays, and `pairing` compares two of its
arms. `intervals` estimates the effect and decides the verdict. `power` puts simulated studies from `power_model`
through the same `intervals`. `rates` describes a single arm.
"""
