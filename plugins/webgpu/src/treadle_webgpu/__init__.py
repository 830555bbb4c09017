"""Treadle's WebGPU back end. Treadle finds it through its entry point; it has no public names."""

__all__: list[str] = []
