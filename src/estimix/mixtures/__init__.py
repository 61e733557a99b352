"""``ex.mixture``, ``ex.mle`` on a formula and ``ex.select``: one engine for every likelihood model."""
