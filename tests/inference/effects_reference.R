# Writes effects_reference.json: Rscript effects_reference.R, in this directory.
# Average effects by marginaleffects, of lme4's fits and of brms's models at a few made-up draws.
suppressMessages({library(lme4); library(marginaleffects); library(brms); library(rstan)})
options(marginaleffects_posterior_center = "mean", marginaleffects_safe = FALSE, warn = -1)
set.seed(1)
n <- 120
d <- data.frame(
  a = sample(c("hi", "lo", "mid"), n, TRUE, c(.5, .3, .2)), b = sample(c("p", "q"), n, TRUE, c(.7, .3)),
  on = sample(0:1, n, TRUE, c(.4, .6)), x = round(rlnorm(n, 0, .5), 2), z = round(rnorm(n), 2),
  dose = sample(0:3, n, TRUE), size = sample(3:9, n, TRUE), w = sample(1:4, n, TRUE),
  g = sample(letters[1:8], n, TRUE), h = sample(LETTERS[1:6], n, TRUE), rating = sample(1:4, n, TRUE)
)
own <- function(group, sd) rnorm(8, 0, sd)[factor(d[[group]])]
d$y <- round(5 + .4 * (d$a == "lo") + .5 * log(d$x) + (.3 + own("g", .5)) * d$z + own("g", .8) + own("h", .5) + rnorm(n, 0, .6), 2)
d$k <- rbinom(n, d$size, plogis(.5 * (d$a == "lo") - .4 * d$x + .3 * d$z + own("g", .7)))
d$yes <- as.integer(d$k > d$size / 2)
d$count <- rpois(n, d$size * exp(.3 * (d$b == "q") + .2 * d$z + own("g", .4)))
d$choice <- sample(c("u", "v", "w"), n, TRUE)

with_draws <- function(formula, family, names) {
  fit <- brm(formula, d, family, empty = TRUE)
  draws <- sapply(names, function(name) round(rnorm(4, .2, .3), 2), simplify = FALSE)
  for (name in grep("^(sd_|sigma$|zi$|simo_)", names, value = TRUE)) draws[[name]] <- round(runif(4, .2, .8), 2)
  thresholds <- grep("Intercept\\[", names, value = TRUE)
  for (k in seq_along(thresholds)) draws[[thresholds[k]]] <- draws[[thresholds[k]]] / 2 + k - 2
  simplex <- grep("^simo_", names, value = TRUE)
  if (length(simplex)) draws[simplex] <- as.list(as.data.frame(prop.table(do.call(cbind, draws[simplex]), 1)))
  fit$fit <- new("stanfit", mode = 0L, stan_args = list(list(method = "sampling")), sim = list(
    samples = list(draws), chains = 1, iter = 4, warmup = 0, thin = 1, n_save = 4, warmup2 = 0, permutation = list(1:4),
    pars_oi = names, dims_oi = sapply(names, function(name) integer(), simplify = FALSE), fnames_oi = names, n_flatnames = length(names)
  ))
  made_up[[length(made_up) + 1]] <<- draws
  fit
}
made_up <- list()
b <- function(...) paste0("b_", c(...))
r <- function(...) c(paste0("sd_g__", c(...)), outer(letters[1:8], c(...), function(level, coef) sprintf("r_g[%s,%s]", level, coef)))
fits <- list(
  logistic = with_draws(yes ~ a * b + on + log(x) + poly(z, 2) + (1 + x || g), bernoulli(),
    c(b("Intercept", "alo", "amid", "bq", "on", "logx", "polyz21", "polyz22", "alo:bq", "amid:bq"), r("Intercept", "x"))),
  ordinal = with_draws(rating ~ b + scale(z) + mo(dose) + (1 | g), cumulative(),
    c(b(sprintf("Intercept[%d]", 1:3), "bq", "scalez"), "bsp_modose", sprintf("simo_modose1[%d]", 1:3), r("Intercept"), "disc")),
  choices = with_draws(choice ~ b + z, categorical(), b(outer(c("muv_", "muw_"), c("Intercept", "bq", "z"), paste0))),
  inflated = with_draws(bf(count ~ b + z + offset(log(size)), zi ~ z), zero_inflated_poisson(), b("Intercept", "bq", "z", "zi_Intercept", "zi_z")),
  trials = with_draws(k | trials(size) ~ a + z, binomial(), b("Intercept", "alo", "amid", "z"))
)
names(made_up) <- names(fits)
fits$ordinal$fit@sim$samples[[1]]$disc <- rep(1, 4)
made_up$ordinal$disc <- NULL
tight <- list(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
linear <- lmer(y ~ a * b + log(x) + z + (z | g) + (1 | h), d, control = do.call(lmerControl, tight))
counted <- glmer(cbind(k, size - k) ~ a + b * x + z + (1 | g), d, binomial, control = do.call(glmerControl, c(tight, tolPwrss = 1e-12)))
attach(fits)

effects <- alist(
  overall = avg_predictions(logistic),
  by = avg_predictions(logistic, by = c("a", "b")),
  by_group = avg_predictions(logistic, by = "g", type = "link"),
  counterfactual = avg_predictions(logistic, variables = "a", re_formula = NA),
  five_numbers = avg_predictions(logistic, variables = "x"),
  weighted = avg_predictions(logistic, by = "h", newdata = d, wts = "w"),
  grid = avg_predictions(logistic, newdata = datagrid(x = c(1, 2), b = c("p", "q")), by = c("x", "b")),
  defaults = avg_comparisons(logistic, variables = c("a", "b", "on", "x", "z")),
  ratio = avg_comparisons(logistic, variables = "a", by = "b", comparison = "ratio"),
  weighted_ratio = avg_comparisons(logistic, variables = "x", newdata = d, wts = "w", comparison = "ratio"),
  odds = avg_comparisons(logistic, variables = "b", comparison = "lnor", transform = exp),
  lnratio = avg_comparisons(logistic, variables = "b", comparison = "lnratio"),
  lift = avg_comparisons(logistic, variables = "b", comparison = "lift"),
  pairwise = avg_comparisons(logistic, variables = list(a = "pairwise")),
  sequential = avg_comparisons(logistic, variables = list(a = "revsequential")),
  numbers = avg_comparisons(logistic, variables = list(x = "iqr", z = "sd")),
  more_numbers = avg_comparisons(logistic, variables = list(x = c(1, 3), z = .5)),
  some_effects = avg_comparisons(logistic, variables = list(x = "minmax", z = "2sd"), re_formula = ~ (1 | g)),
  at_means = avg_comparisons(logistic, variables = "b", newdata = "mean"),
  balanced = avg_comparisons(logistic, variables = "b", newdata = "balanced"),
  slopes = avg_slopes(logistic, variables = c("b", "on", "x", "z")),
  slopes_by = avg_slopes(logistic, variables = "z", by = "a"),
  eyex = avg_slopes(logistic, variables = "x", slope = "eyex"),
  eydx = avg_slopes(logistic, variables = "z", slope = "eydx"),
  dyex = avg_slopes(logistic, variables = "z", slope = "dyex"),
  ratings = avg_predictions(ordinal, by = "b"),
  rating_slopes = avg_slopes(ordinal, variables = "z"),
  monotonic = avg_comparisons(ordinal, variables = list(dose = c(0, 2))),
  choices = avg_comparisons(choices),
  inflated = avg_slopes(inflated, variables = c("b", "z")),
  dpar = avg_slopes(inflated, variables = "z", dpar = "zi"),
  trials = avg_comparisons(trials, variables = "a"),
  lmer_by = avg_predictions(linear, by = "a"),
  lmer_comparisons = avg_comparisons(linear, variables = c("a", "b", "x", "z")),
  lmer_ratio = avg_comparisons(linear, variables = "a", comparison = "ratio", re.form = NA),
  lmer_slopes = avg_slopes(linear, variables = c("x", "z"), by = "b"),
  glmer_by = avg_predictions(counted, by = "b"),
  glmer_comparisons = avg_comparisons(counted, variables = c("a", "x")),
  glmer_odds = avg_comparisons(counted, variables = "a", comparison = "lnor", transform = exp),
  glmer_slopes = avg_slopes(counted, variables = "x", by = "b", re.form = NA)
)
describe <- function(call) {
  result <- eval(call)
  draws <- if (!"std.error" %in% names(result) && !"p.value" %in% names(result)) get_draws(result, "DxP")
  table <- as.data.frame(result)
  labels <- lapply(table[setdiff(names(table)[seq_len(match("estimate", names(table)) - 1)], "rowid")], as.character)
  numbers <- if (is.null(draws)) table[intersect(c("estimate", "std.error", "conf.low", "conf.high"), names(table))]
  Filter(Negate(is.null), list(labels = labels, draws = unname(draws), numbers = as.list(numbers)))
}
jsonlite::write_json(
  list(data = as.list(d), draws = made_up, effects = lapply(effects, describe)),
  "effects_reference.json", digits = I(9), na = "null"
)
