"""``ex.metropolis``."""
