"""Attributions, counterfactuals and stability analysis of a controller file."""
