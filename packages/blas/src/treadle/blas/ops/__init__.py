"""The public operations: each checks its arguments and states a problem for a provider."""
