"""The model that learners and benchmarks share: what it holds, how it learns, and how it is saved."""
