"""The gradient loop, and replay."""
