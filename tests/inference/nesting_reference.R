# Writes nesting_reference.json: Rscript nesting_reference.R [designs of each kind], in this directory.
suppressMessages(library(emmeans))
emm_options(msg.interaction = FALSE, msg.nesting = FALSE)
set.seed(1)

within <- function(outer) {
  sizes <- sample(1:3, length(unique(outer)), TRUE)
  sizes[1] <- 2
  sapply(sizes[factor(outer)], function(size) sample(size, 1, prob = 2 + seq_len(size)))
}
design <- function(n = 100) {
  pick <- function(levels) sample(levels, n, TRUE, 1 + seq_along(levels))
  d <- data.frame(a = pick(c("p", "q", "r")), u = pick(c("u", "v")), w = pick(c("i", "j", "k")), dose = pick(c(0, 10)))
  d$again <- paste0("n", within(d$a))
  d$b <- paste0(d$a, d$again)
  d$c <- paste0(d$b, "m", within(d$b))
  d$both <- paste0(d$a, d$u, within(paste(d$a, d$u)))
  transform(d, x = round(rnorm(n), 1), y = round(rnorm(n), 1))
}
ask <- function(specs, by = NULL, at = list(), var = NULL) list(specs = specs, by = by, at = at, var = var)
kinds <- list(
  "y ~ a + b + u" = list(ask("a"), ask("u"), ask("b"), ask("b", "a"), ask("u", "b"), ask("u", at = list(a = c("p", "r")))),
  "y ~ a + b + c + u" = list(ask("a"), ask("b"), ask("c"), ask("u"), ask("a", "u")),
  "y ~ a / again + u" = list(ask("a"), ask("again"), ask("u")),
  "y ~ a * u + both + w" = list(ask("a"), ask("a", "u"), ask("w")),
  "y ~ (a + b) * x + u" = list(ask("a", var = "x"), ask("b", var = "x"), ask("u", at = list(x = c(0, 2)))),
  "y ~ a * dose + a * u + w * u" = list(
    ask("a"), ask("a", at = list(dose = c(0, 5))), ask("a", at = list(dose = c(0, 10))), ask("u", at = list(dose = 0)),
    ask("dose", at = list(dose = c(0, 5, 10))), ask("u", at = list(a = c("p", "q"))), ask("a", at = list(w = "k"))
  )
)

answer <- function(fit, request, weights) {
  arguments <- c(list(fit), Filter(Negate(is.null), request), weights = weights)
  grid <- if (is.null(request$var)) do.call(emmeans, arguments) else do.call(emtrends, c(arguments, delta.var = 1e-6))
  table <- summary(grid)
  at <- match(attr(table, "estName"), names(table))
  labels <- do.call(paste, table[sort(names(table)[seq_len(at - 1)])])
  pairs <- tryCatch(na.omit(summary(pairs(grid), adjust = "none")$estimate), error = function(e) NULL)
  list(labels = I(labels), values = I(table[[at]]), pairs = if (weights == "equal" && length(pairs) < 16) I(c(pairs)))
}
cases <- list()
for (round in seq_len(as.integer(c(commandArgs(TRUE), 1)[1]))) {
  d <- design()
  for (formula in names(kinds)) {
    fit <- lm(as.formula(formula), d)
    answers <- list()
    for (request in kinds[[formula]]) for (weights in c("equal", "proportional", "outer", "cells")) {
      found <- tryCatch(answer(fit, request, weights), error = function(e) NULL)
      if (!is.null(found) && !anyNA(found$values)) answers <- c(answers, list(list(request = c(request, weights = weights), found = found)))
    }
    cases <- c(cases, list(list(formula = formula, data = as.list(d[all.vars(formula(fit))]), answers = answers)))
  }
}
jsonlite::write_json(cases, "nesting_reference.json", digits = 7, auto_unbox = TRUE, null = "null", na = "null")
