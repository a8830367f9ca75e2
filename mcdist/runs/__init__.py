"""A run, from its configuration to its summary: setup, training and stored format."""
