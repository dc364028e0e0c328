"""What is kept of past experiences, and how it enters a step."""
