"""Facts about a kernel. Nothing in here depends on a target."""
