"""Networks, activations, costs, symmetries and trained models."""
