"""Average slopes and contrasts of a regression's variables."""
