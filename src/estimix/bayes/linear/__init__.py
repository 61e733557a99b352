"""The Gibbs sampler of the normal linear model."""
