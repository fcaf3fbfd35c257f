# Rscript tests/tidy/reference.R > tests/tidy/reference.json
suppressMessages({library(bayestestR); library(tidybayes); library(dplyr)})

# The same numbers as made_up_draws() in test_against_r.py.
made_up_draws <- function(n) {
  u <- function(step) (seq_len(n)^2 * step) %% 1
  data.frame(
    near = 0.15 + 0.2 * qnorm(u(0.6180339887)), skewed = exp(0.7 * qnorm(u(0.4142135623))) - 0.4,
    null = 0.02 * qnorm(u(0.7320508075)), far = -3 + qnorm(u(0.2360679774))
  )
}

described <- list()
for (n in c(1000, 777)) for (prob in c(0.89, 0.95)) for (method in c("ETI", "HDI")) {
  draws <- made_up_draws(n)
  limits <- ci(draws, ci = prob, method = method)
  test <- function(ci) equivalence_test(draws, range = c(-0.1, 0.1), ci = ci, ci_method = method, verbose = FALSE)
  described[[length(described) + 1]] <- list(
    n = n, prob = prob, interval = tolower(method), lower = limits$CI_low, upper = limits$CI_high,
    pd = p_direction(draws)$pd, whole = rope(draws, c(-0.1, 0.1), ci = 1)$ROPE_Percentage,
    inside = rope(draws, c(-0.1, 0.1), ci = prob, ci_method = method)$ROPE_Percentage,
    verdict = test(prob)$ROPE_Equivalence, whole_verdict = test(1)$ROPE_Equivalence
  )
}

draws <- made_up_draws(1000)
long <- data.frame(level = rep(names(draws), each = 1000), .draw = 1:1000, x = unlist(draws))
compared <- lapply(c(pairwise = "pairwise", ordered = "ordered", control = "control"), function(comparison) {
  mean_qi(compare_levels(long, x, by = level, comparison = !!as.name(comparison)))
})
chains <- posterior::as_draws_df(cbind(draws, .chain = rep(1:2, each = 500)))
cat(jsonlite::toJSON(list(
  versions = sapply(c("bayestestR", "ggdist", "tidybayes", "posterior"), \(name) as.character(packageVersion(name))),
  described = described,
  mean_qi = mean_qi(group_by(long, level), x, .width = c(0.66, 0.95)),
  median_qi = median_qi(group_by(long, level), x, .width = c(0.66, 0.95)),
  median_hdci = median_hdci(group_by(long, level), x, .width = c(0.66, 0.95)),
  compared = compared,
  summarised = as.data.frame(lapply(posterior::summarise_draws(chains)[-1], as.numeric))
), digits = 12, auto_unbox = TRUE, dataframe = "columns"), "\n")
