"""Cluster rows by the request that their prompts make, and select or split rows by those clusters."""
