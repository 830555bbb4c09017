"""Rewrites that make sense for every target."""
