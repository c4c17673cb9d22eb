"""Normalisation, tokens, n-grams, skeletons, and the measures between two texts."""
