"""The table behind ``python -m benchmarks calls``: each call, its peer, and the values that they use."""
