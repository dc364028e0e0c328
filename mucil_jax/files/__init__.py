"""Readers for users' photos, folders and tables."""
