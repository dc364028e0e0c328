"""Pure Flax modules and losses: arrays in, arrays out."""
