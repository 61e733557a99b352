# R's side of benchmarks/linear.py.
suppressPackageStartupMessages(library(gmm))

with_errors <- function(fit) c(coef(fit), sqrt(diag(vcov(fit))))

time_iv <- function(d, vcov) {
  work <- function() with_errors(gmm(y ~ w1 + w2 + x, ~ w1 + w2 + z1 + z2 + z3 + z4, data = d, vcov = vcov))
  timed(work, identity)
}

time_exponential <- function(d) {
  moments <- function(b, d) (d[, 1] - exp(b[1] + b[2] * d[, 2])) * d[, 3:5]
  timed(function() with_errors(gmm(moments, d, t0 = c(0, 0), vcov = "MDS", optfct = "nlminb")), identity)
}
