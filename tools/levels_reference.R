# Writes tests/reference/levels.json: lme4's fits by maximum likelihood. Run it from the repository's root.
library(lme4)
d <- read.csv("tests/reference/data/levels.csv")
numbers <- function(values) paste0("[", paste(sprintf("%.10g", values), collapse = ", "), "]")

case <- function(response, factors, family = "normal") {
  model <- reformulate(c("x", "z", sprintf("(1 | %s)", factors)), response)
  fit <- if (family == "normal") {
    tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
    lmer(model, d, REML = FALSE, control = tight)
  } else {
    glmer(model, d, family, nAGQ = 25)
  }
  sprintf(
    paste(
      '{"id": "%s", "formula": "%s ~ x + z + %s", "family": "%s", "location": %s, "se": %s, "sd": %s,',
      '"sigma": %.10g, "loglik": %.12g, "effects": %s}'
    ),
    response, response, paste(sprintf("re(%s)", factors), collapse = " + "), family, numbers(fixef(fit)),
    numbers(sqrt(diag(as.matrix(vcov(fit))))), numbers(sqrt(unlist(VarCorr(fit))[factors])), sigma(fit),
    logLik(fit), numbers(ranef(fit)$g[1:5, 1])
  )
}

cases <- c(
  case("y", "g"), case("nested", c("g", "s")), case("crossed", c("g", "h")),
  case("binary", "g", "binomial"), case("count", "g", "poisson")
)
writeLines(c("[", paste(cases, collapse = ",\n"), "]"), "tests/reference/levels.json")
