"""MuCIL and its faster variant."""
