# Writes tests/reference/fixest.json. Run it from the top of the repository.
suppressPackageStartupMessages(library(fixest))
setFixest_notes(FALSE)

d <- read.csv("tests/reference/data/EmplUK.csv")
d$sector <- d$firm %% 7
# Without these rows, 20 firms are seen once. Without those, early and late firms share no year.
subsets <- list(
  all = rep(TRUE, nrow(d)),
  singletons = d$firm > 20 | d$year == 1980,
  disconnected = (d$firm <= 70) == (d$year <= 1980)
)

case <- function(id, formula, call, rows = "all", exact = FALSE, ...) {
  options <- list(fixef.tol = 1e-11, ssc = ssc(K.exact = exact), ...)
  fit <- do.call(feols, c(list(as.formula(formula), d[subsets[[rows]], ]), options))
  last <- order(startsWith(names(coef(fit)), "fit_"))  # endogenous regressors come first here
  numbers <- function(x) paste(sprintf("%.15g", x), collapse = ", ")
  sprintf(
    '{"id": "%s", "rows": "%s", "r": "%s", "call": {%s}, "expect": {"params": [%s], "se": [%s], "nobs": %d%s}}',
    id, rows, formula, gsub("'", '"', call), numbers(coef(fit)[last]), numbers(se(fit)[last]), nobs(fit),
    if (isTRUE(fit$is_iv)) "" else sprintf(', "r2": %s, "r2_within": %s', numbers(r2(fit, "r2")), numbers(r2(fit, "wr2")))
  )
}

ols <- function(id, absorb, options, ...) {
  model <- "log(emp) ~ log(wage) + log(capital)"
  call <- sprintf("'formula': '%s', 'absorb': '%s', %s", model, absorb, options)
  case(id, paste(model, "|", gsub(":", "^", absorb)), call, ...)
}

iv <- function(id, options, ...) {
  formula <- "log(emp) ~ log(wage) + [log(capital) ~ sqrt(capital) + wage]"
  call <- sprintf("'formula': '%s', 'absorb': 'firm + year', 'method': '2sls', %s", formula, options)
  case(id, "log(emp) ~ log(wage) | firm + year | log(capital) ~ sqrt(capital) + wage", call, ...)
}

two <- "firm + year"
cases <- c(
  ols("one-factor", "firm", "'cluster': 'firm'", cluster = ~firm),
  ols("hetero", two, "'cov': 'HC1'", vcov = "hetero"),
  ols("weights", two, "'weights': 'wage'", weights = ~wage, vcov = "iid"),
  ols("weights-cluster", two, "'weights': 'wage', 'cluster': 'firm'", weights = ~wage, cluster = ~firm),
  ols("cluster-above", two, "'cluster': 'sector'", cluster = ~sector),
  ols("cluster-across", "firm", "'cluster': 'year'", cluster = ~year),
  ols("interaction", "firm + sector:year", "'cluster': 'firm'", cluster = ~firm),
  ols("all-nested", "firm + sector:year", "'cluster': 'sector'", cluster = ~sector),
  ols("three-factors", "firm + year + sector:year", "'cluster': 'firm'", cluster = ~firm),
  ols("two-way-above", two, "'cluster': ['sector', 'year']", cluster = ~ sector + year),
  ols("singletons", two, "'cov': 'classical'", rows = "singletons", vcov = "iid"),
  ols("singletons-cluster", two, "'cluster': 'firm'", rows = "singletons", cluster = ~firm),
  ols("disconnected", two, "'cov': 'classical'", rows = "disconnected", exact = TRUE, vcov = "iid"),
  ols("disconnected-cluster", two, "'cluster': 'firm'", rows = "disconnected", cluster = ~firm),
  iv("iv", "'cov': 'iid'", vcov = "iid"),
  iv("iv-hetero", "'cov': 'robust'", vcov = "hetero"),
  iv("iv-hc1", "'cov': 'HC1'", vcov = "hetero"),
  iv("iv-cluster", "'cluster': 'firm'", cluster = ~firm),
  iv("iv-two-way", "'cluster': ['firm', 'year']", cluster = ~ firm + year),
  iv("iv-weights", "'weights': 'wage', 'cluster': 'firm'", rows = "singletons", weights = ~wage, cluster = ~firm)
)
writeLines(c("[", paste(cases, collapse = ",\n"), "]"), "tests/reference/fixest.json")
