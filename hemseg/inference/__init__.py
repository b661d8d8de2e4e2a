"""Posterior marginals of the hybrid model: arrays in, arrays out."""
