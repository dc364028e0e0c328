"""Concept lists: reading, checking and drafting them."""
