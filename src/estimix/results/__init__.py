"""What every fit shares: tests, intervals, the profile likelihood and the bootstrap."""
