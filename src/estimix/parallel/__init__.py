"""Threads within a fit, and the runner that shares many fits among processes."""
