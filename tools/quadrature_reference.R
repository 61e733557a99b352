# Writes tests/reference/quadrature.json and its data: glmer with 25 adaptive nodes, on short panels with a large
# sd. Run it from the repository's root.
library(lme4)
set.seed(1)
g <- rep(1:300, times = sample(1:3, 300, replace = TRUE, prob = c(0.1, 0.7, 0.2)))
n <- length(g)
d <- data.frame(g = g, x = round(rnorm(n), 3), z = round(rnorm(300), 3)[g], exposure = sample(1:4, n, TRUE))
line <- d$x + 0.5 * d$z + 3 * rnorm(300)[g]
d$binary <- rbinom(n, 1, plogis(line - 1))
d$successes <- rbinom(n, d$exposure, plogis(line))
d$count <- rpois(n, d$exposure * exp(0.6 * line - 2))
write.csv(d, "tests/reference/data/quadrature.csv", row.names = FALSE, quote = FALSE)
numbers <- function(values) paste0("[", paste(sprintf("%.8g", values), collapse = ", "), "]")

# With several nodes, lme4's log-likelihood leaves out that of the saturated model.
case <- function(id, model, family, levels = 300, saturated = 0) {
  tight <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-12, optCtrl = list(rhoend = 1e-9))
  fit <- glmer(model, d[d$g <= levels, ], family, nAGQ = 25, control = tight)
  sprintf(
    '{"id": "%s", "levels": %d, "location": %s, "se": %s, "sd": %.8g, "loglik": %.10g}',
    id, levels, numbers(fixef(fit)), numbers(sqrt(diag(as.matrix(vcov(fit))))), sqrt(unlist(VarCorr(fit))),
    logLik(fit) + saturated
  )
}

cases <- with(d, c(
  case("binary", binary ~ x + z + (1 | g), binomial),
  case("few levels", binary ~ x + z + (1 | g), binomial, levels = 45),
  case("trials", cbind(successes, exposure - successes) ~ x + z + (1 | g), binomial,
       saturated = sum(dbinom(successes, exposure, successes / exposure, log = TRUE))),
  case("count", count ~ x + z + offset(log(exposure)) + (1 | g), poisson,
       saturated = sum(dpois(count, count, log = TRUE)))
))
writeLines(c("[", paste(cases, collapse = ",\n"), "]"), "tests/reference/quadrature.json")
