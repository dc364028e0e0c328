"""The concept-bottleneck baselines, which train on pooled features."""
