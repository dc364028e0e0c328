"""The learning methods: one protocol, and a folder for each family."""
