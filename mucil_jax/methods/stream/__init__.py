"""Methods that tune a single-stream model on images with text."""
