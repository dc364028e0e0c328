"""Methods that are solved from running sums, and so forget nothing."""
