"""Experiments: a run's experiences, sweeps of runs, and their reports."""
