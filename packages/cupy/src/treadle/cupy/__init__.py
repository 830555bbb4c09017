"""The driver that the cuda and rocm plugins share. Nothing in it imports CuPy until it is used."""

__all__: list[str] = []
