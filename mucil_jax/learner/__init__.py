"""A model that its owner keeps: it learns their images over time, takes corrections, predicts and explains."""
