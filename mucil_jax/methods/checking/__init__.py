"""The common checks that any method should pass, and the small drawn data set that they run on."""
