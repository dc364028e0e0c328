"""`combine`: one model from several that were taught apart, with no photos. Start at `joining.py`."""
