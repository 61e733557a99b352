# fixest's side of benchmarks/linear.py and benchmarks/panels.py.
suppressPackageStartupMessages(library(fixest))
setFixest_nthreads(1)
setFixest_notes(FALSE)

time_feols <- function(formula, d, ...) {
  options <- list(...)
  work <- function() {
    fit <- do.call(feols, c(list(formula, quote(d)), options))
    cbind(coef(fit), se(fit))
  }
  # fixest puts the endogenous regressors first, and estimix last.
  timed(work, function(table) table[order(startsWith(rownames(table), "fit_")), ], budget = 2)
}
