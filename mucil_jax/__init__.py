"""Image classifiers that learn new classes over time and explain each prediction in named concepts."""
