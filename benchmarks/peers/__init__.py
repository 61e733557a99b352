"""The other side of each benchmark, written without estimix."""
