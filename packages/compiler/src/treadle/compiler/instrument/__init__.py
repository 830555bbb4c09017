"""Rewrites of a kernel that watch it run: for the sanitizer, and for the analysis of warps."""
