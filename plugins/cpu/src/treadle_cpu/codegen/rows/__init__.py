"""Runs blocks that lie side by side as one wide block, a row of threads at a time."""
