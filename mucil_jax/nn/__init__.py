"""Pure Flax modules and losses."""
