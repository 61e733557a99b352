# Both samplers on the frames X and y, under the prior N(0, 100) and InvGamma(2, 1). Each answers with the
# posterior means of the coefficients and the variance.

X <- as.matrix(X)
y <- y[[1]]
p <- ncol(X)

time_bayesm <- function(draws) {
  prior <- list(betabar = rep(0, p), A = diag(p) / 100, nu = 4, ssq = 0.5)
  sink(nullfile())  # it prints its settings
  on.exit(sink())
  timed(
    function() bayesm::runiregGibbs(list(y = y, X = X), prior, list(R = draws, nprint = 0)),
    function(fit) c(colMeans(fit$betadraw), mean(fit$sigmasqdraw))
  )
}

time_mcmcpack <- function(draws) {
  timed(
    function() MCMCpack::MCMCregress(y ~ X - 1, burnin = 0, mcmc = draws, b0 = 0, B0 = 1 / 100, c0 = 4, d0 = 2),
    colMeans
  )
}
