"""The vectorised pass over rows, compiled once for each CPU level."""
