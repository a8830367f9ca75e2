"""Local experts for the default ensemble: trees of row subsets, each with its own networks."""
