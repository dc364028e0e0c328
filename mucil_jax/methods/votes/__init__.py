"""`region_votes`: a class's probability is the sum of the votes of a photo's regions."""
