"""The HTML report of a run, and tables that compare runs."""
