"""The gradient loop, and saving arrays."""
