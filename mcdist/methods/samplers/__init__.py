"""The methods that sweep over the weights, `mcmc` and `anneal`, and the parts that they share."""
