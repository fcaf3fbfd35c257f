# R's side of combinations_brms.py: Rscript combinations_brms.R program|results FOLDER...
suppressPackageStartupMessages(library(brms))
True <- TRUE
False <- FALSE
task <- commandArgs(TRUE)[1]

for (folder in commandArgs(TRUE)[-1]) {
  path <- function(name) file.path(folder, name)
  data <- read.csv(path("data.csv"), stringsAsFactors = TRUE)
  matrices <- lapply(c(A = "A.csv", W = "W.csv"), function(name) as.matrix(read.csv(path(name), row.names = 1)))
  arguments <- c(eval(parse(path("arguments.txt"))), list(data = data, data2 = matrices))
  fit <- suppressMessages(do.call(brm, c(arguments, empty = TRUE)))
  if (task == "program") {
    cmdstanr::write_stan_json(unclass(standata(fit)), path("data.json"))
    writeLines(stancode(fit), path("program.txt"))
    next
  }
  fit$fit <- read_csv_as_stanfit(path("draws.csv"))
  fit <- rename_pars(fit)
  resp <- if (is.mvbrmsformula(formula(fit))) formula(fit)$responses[1]
  rows <- round(seq(1, nrow(data), length.out = 12))
  # Nothing where brms has no such values, or has them only for a subset.
  by_row <- function(values, name) {
    values <- try(values, silent = TRUE)
    if (NCOL(values) != nrow(data)) return(list())
    values <- if (length(dim(values)) == 3) values[, rows, 2] else values[, rows]
    setNames(as.data.frame(values), paste0(name, "[", rows, "]"))
  }
  draws <- as.data.frame(fit, variable = "^(b|sd|cor|r_[a-z]|sig|simo|shape|phi|nu|theta|ar|ma|cosy|resc|meanme|lscale|car|hu|zi|Ymi)", regex = TRUE)
  found <- c(draws, by_row(posterior_epred(fit, resp = resp), "epred"), by_row(log_lik(fit), "log_lik"))
  write.csv(as.data.frame(found, check.names = FALSE), path("results.csv"), row.names = FALSE)
}
