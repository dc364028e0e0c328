"""Data sets, concept lists, and the split into experiences."""
