"""The likelihoods that the samplers draw from: exp(-noise_rate * loss), one class per loss."""
