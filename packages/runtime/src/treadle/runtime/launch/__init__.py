"""From `kernel[grid, block](*args)`, or a graph's replay, to a stream."""
