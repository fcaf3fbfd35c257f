# Writes emmeans_reference.json: Rscript emmeans_reference.R, in this directory.
suppressMessages({library(lme4); library(emmeans)})
emm_options(lmer.df = "asymptotic", msg.interaction = FALSE)
set.seed(1)
n <- 90
d <- data.frame(
  a = sample(c("hi", "lo", "mid-way"), n, TRUE, c(.5, .3, .2)), b = sample(c("p", "q"), n, TRUE, c(.7, .3)),
  two = sample(c(-1, 1), n, TRUE, c(.3, .7)), dose = sample(c(1, 2, 4, 8), n, TRUE),
  x = round(rlnorm(n), 2), time = sample(1:9, n, TRUE), g = sample(letters[1:6], n, TRUE)
)
d$rt <- round(exp(6 + .2 * (d$a == "lo") + .1 * log(d$x) + rnorm(6, 0, .3)[factor(d$g)] + rnorm(n, 0, .2)))
d$count <- rpois(n, d$time * exp(.3 * (d$b == "q") + rnorm(6, 0, .4)[factor(d$g)]))
linear <- lmer(log(rt) ~ a * b + a * log(x) + two + factor(dose) + (1 | g), d)
counts <- glmer(count ~ a + b + offset(log(time)) + (1 | g), d, poisson)
means <- function(...) suppressMessages(emmeans(linear, ...))
cases <- list(
  one = means("a"), by = means("a", by = "b"), crossed = means(~ a * b), overall = means(~1), two = means("two"),
  at = means(~ x | a, at = list(x = c(0.5, 2), b = "q")),
  proportional = means("a", weights = "proportional"), outer = means("a", weights = "outer"),
  cells = means("a", weights = "cells"),
  response = means("a", type = "response"), ratios = pairs(means("a", type = "response")),
  differences = pairs(regrid(means("a"))),
  pairs = pairs(means("a", by = "b")), crossed_pairs = pairs(means(~ a * b)),
  revpairwise = pairs(means("dose"), reverse = TRUE), consec = contrast(means("dose"), "consec"),
  poly = contrast(means("dose"), "poly"), eff = contrast(means("a"), "eff"),
  del.eff = contrast(means("a"), "del.eff"), control = contrast(means("a"), "trt.vs.ctrl", ref = 2),
  custom = contrast(means("a"), list(mine = c(1, -.5, -.5))),
  interaction = contrast(means(~ a * b), interaction = "pairwise"),
  slopes = emtrends(linear, "a", var = "x", delta.var = 1e-7),
  offset = emmeans(counts, "b"), backtransformed = emmeans(counts, "b", type = "response"),
  rates = emmeans(counts, "b", regrid = "response")
)
describe <- function(grid) {
  table <- summary(grid)
  at <- match(attr(table, "estName"), names(table))
  list(labels = lapply(table[seq_len(at - 1)], function(column) I(as.character(column))), values = I(table[[at]]))
}
jsonlite::write_json(
  list(data = as.list(d), linear = as.list(fixef(linear)), counts = as.list(fixef(counts)), cases = lapply(cases, describe)),
  "emmeans_reference.json", digits = 12, auto_unbox = TRUE
)
