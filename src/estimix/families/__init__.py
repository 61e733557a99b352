"""The distributions that a response can follow."""
