"""Speed and memory against other software. Run ``python -m benchmarks [suite ...]``."""
