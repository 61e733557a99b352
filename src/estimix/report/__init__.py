"""Summary tables and plots. This layer renders numbers and computes none."""
