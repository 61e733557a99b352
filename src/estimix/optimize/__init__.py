"""General-purpose optimisation and numerical derivatives."""
