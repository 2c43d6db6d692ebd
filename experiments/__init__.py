"""Launches for the papers' tables, and benchmarks."""
