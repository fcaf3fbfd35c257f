# Times calls on one fit, for effects.py: Rscript effects.R REQUEST.json
# Prints a line for each call: its median wall and CPU seconds, and the sum of its estimates' sizes.
suppressMessages({library(lme4); library(emmeans); library(marginaleffects)})
request <- jsonlite::read_json(commandArgs(trailingOnly = TRUE), simplifyVector = TRUE)
options(marginaleffects_posterior_center = "mean", marginaleffects_safe = FALSE, warn = -1)
emm_options(lmer.df = "satterthwaite", lmerTest.limit = Inf)
data <- read.csv(request$path, stringsAsFactors = TRUE)
for (name in request$factors) data[[name]] <- factor(data[[name]])
formula <- as.formula(request$formula)

if (is.null(request$posterior)) {
  fit <- if (request$family == "gaussian") lmer(formula, data) else glmer(formula, data, binomial)
} else {
  # brms's model, with brmspy's draws in place of its own.
  suppressMessages({library(brms); library(rstan)})
  fit <- brm(formula, data, request$family, empty = TRUE)
  draws <- as.list(data.table::fread(request$posterior))
  count <- length(draws[[1]])
  fit$fit <- new("stanfit", mode = 0L, stan_args = list(list(method = "sampling")), sim = list(
    samples = list(draws), chains = 1, iter = count, warmup = 0, thin = 1, n_save = count, warmup2 = 0,
    permutation = list(seq_len(count)), pars_oi = names(draws), dims_oi = lapply(draws, function(each) integer()),
    fnames_oi = names(draws), n_flatnames = length(draws)
  ))
}

for (code in request$calls) {
  wall <- cpu <- numeric()
  while (length(wall) < request$repeats && sum(wall) < request$budget) {
    used <- system.time(result <- suppressMessages(eval(str2lang(code))), gcFirst = FALSE)
    wall <- c(wall, used[["elapsed"]])
    cpu <- c(cpu, used[["user.self"]] + used[["sys.self"]])
  }
  estimates <- result[[if (inherits(result, "summary_emm")) attr(result, "estName") else "estimate"]]
  cat(quantile(wall, 0.5, type = 1), quantile(cpu, 0.5, type = 1), format(sum(abs(estimates)), digits = 12), "\n")
}
