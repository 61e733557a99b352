# Loaded before every R peer. The arguments are a folder of CSV inputs and the peer's script.

folder <- commandArgs(trailingOnly = TRUE)[1]
for (file in list.files(folder, pattern = "\\.csv$")) {
  assign(sub("\\.csv$", "", file), read.csv(file.path(folder, file)))
}

# The twin of harness.timed: the best of repeated calls of work(), and answer() of its result.
timed <- function(work, answer = identity, budget = 1) {
  best <- Inf
  spent <- 0
  calls <- 0
  while (spent < budget || (calls < 2 && spent < 5 * budget)) {
    start <- Sys.time()
    result <- work()
    seconds <- as.numeric(Sys.time() - start, units = "secs")
    best <- min(best, seconds)
    spent <- spent + seconds
    calls <- calls + 1
  }
  writeLines(sprintf("%.17g", c(best, as.numeric(answer(result)))), file.path(folder, "timing.txt"))
}

source(commandArgs(trailingOnly = TRUE)[2])
