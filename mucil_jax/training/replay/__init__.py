"""The replay buffer, its strategies, and class statistics."""
