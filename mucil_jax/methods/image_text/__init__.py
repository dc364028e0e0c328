"""Learning from images with text: exemplar masking, its baselines, and the backbone that they tune."""
