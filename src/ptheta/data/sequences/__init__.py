"""Sequences: what users hold, their order, and their files."""
