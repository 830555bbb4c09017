"""Rewrites that replace what a target lacks."""
