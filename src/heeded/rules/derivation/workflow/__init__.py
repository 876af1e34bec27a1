"""Readers for orders about commands and workflow: what to run, what not to run, and what to read or load first."""
