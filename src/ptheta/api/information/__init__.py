"""Entropy, divergences and codes of what users have: counts, rows and models."""
