"""Concept lists: reading, checking and drafting them."""

# The names of the readers in `reading.py`. They are here so that the command line can list them without loading it.
LAYOUTS = ("mapping", "rows", "columns", "matrix", "matrix-columns", "flat", "photos")
