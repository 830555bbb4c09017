"""The adjoint pass: from a kernel's IR to that of its backward kernel.

docs/architecture.md describes the method.
"""
