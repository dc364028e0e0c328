"""Settings: `ml_collections` at the edge, validated once into frozen dataclasses."""
