"""``absorb=``: fixed effects that are projected out of the data, and not given columns."""
