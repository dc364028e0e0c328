"""Users' photos, folders and tables."""
