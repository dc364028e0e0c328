"""The learning methods, one a file, behind one protocol."""
