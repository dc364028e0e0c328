"""Scores, computed from saved states."""
