"""Checking concept lists, and drafting them with a language model."""
