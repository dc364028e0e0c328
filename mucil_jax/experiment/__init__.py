"""A benchmark run: for each experience, learn, save and score."""
