"""The compiled sweeps of the samplers. Their entry points are `mcmc` and `anneal`.

Each has one call from a named state to a named state: `run_sweeps(state, config, batch, ...)`.
"""
