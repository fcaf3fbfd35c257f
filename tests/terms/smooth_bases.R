# Writes smooth_bases.json, the expected values of test_smooth_bases.py: Rscript smooth_bases.R
suppressMessages({library(brms); library(splines)})
rows <- function(i) data.frame(
  x = ((i * 37) %% 101 / 50)^2, z = (i * 53) %% 97 / 20 - 1, w = (i * 29) %% 89 / 40 - 0.7,
  g = factor(c("a", "b", "c")[i %% 3 + 1]), f = factor(c("u", "v")[i %/% 3 %% 2 + 1]), y = sin(i)
)
d <- transform(rows(1:240), o = ordered(f), tied = pmax(x, 1.2))
new <- transform(rows(c(3, 13, 17, 33)), x = c(-0.3, 0.77, 2.2, 4.4), z = c(0.1, 4.5, -1.5, 2), o = ordered(f), tied = 1:4)
shown <- c(1, 4, 100)

# Thin plates have asymmetric sites here. With symmetric ones, rounding picks one of two scales in mgcv.
smooths <- list(
  "s(x)", "s(x, k = 4)", "s(x, m = 1)", "s(x, m = 3, k = 8)", "s(x, by = g, k = 5)", "s(x, by = w)",
  "s(x, k = 5) + s(x, by = o, k = 5)", "s(x, z)", "s(x, z, w, k = 20)", 's(x, bs = "cr")', 's(x, bs = "cr", by = w, k = 5)',
  's(x, bs = "cc", k = 8)', 's(x, bs = "cc", by = f)', 's(x, bs = "ps")', 's(x, bs = "ps", k = 8, m = c(1, 1))',
  's(g, bs = "re")', 's(x, g, bs = "re")', 's(g, f, bs = "re")', 's(x, g, bs = "fs", k = 5, m = 1)',
  's(x, g, bs = "fs")', 's(x, g, bs = "fs", m = 1, by = f)', 's(x, g, bs = "fs", xt = list(bs = "cc"), k = 6)',
  's(x, g, bs = "fs", xt = "cr", k = 5)', "t2(x, z)", "t2(x, z, k = c(4, 6), by = f)", "t2(x, z, by = w)",
  't2(x, exp(z), bs = c("cc", "tp"))', 't2(x, z, bs = "ps")', "t2(x, z, w, k = 4)", "t2(x, z, full = TRUE)",
  "t2(x, z, w, d = c(2, 1), k = c(8, 4))", 't2(x, g, bs = c("tp", "re"), full = TRUE)',
  list('s(x, bs = "cc", k = 6)', list(x = c(0, 5))), list('s(x, bs = "cr", k = 4)', list(x = c(0, 1, 2, 3.5))),
  list('s(x, bs = "ps", k = 6)', list(x = c(-1, 6))), list("s(x, k = 5)", list(x = c(0, 0.5, 1, 1.7, 2.2, 3, 4)))
)
covariance <- function(old, new) {
  whole <- tcrossprod(rbind(old[shown, , drop = FALSE], new))
  list(width = ncol(old), covariance = signif(whole[upper.tri(whole, diag = TRUE)], 7))
}
smooth <- function(case) {
  formula <- as.formula(paste("y ~", case[[1]]))
  knots <- if (length(case) > 1) case[[2]]
  fit <- brm(formula, d, knots = knots, empty = TRUE)
  old <- standata(fit)
  fresh <- standata(fit, newdata = new, check_response = FALSE)
  parts <- grep("^Zs_", names(old), value = TRUE)
  list(
    formula = case[[1]], knots = knots, names = I(as.character(colnames(old$Xs))), free = covariance(old$Xs, fresh$Xs),
    penalised = lapply(parts, function(name) covariance(old[[name]], fresh[[name]]))
  )
}
plain <- c(
  "bs(x)", "bs(x, df = 5)", "bs(x, degree = 1, knots = c(1, 2))", "bs(x, df = 5, degree = 2, intercept = TRUE)", "ns(x, 4)",
  "ns(x, knots = c(1, 2), Boundary.knots = c(0.5, 3))", "ns(x, df = 3, intercept = TRUE)", "ns(tied, df = 4)", "ns(x, df = 2):f"
)
columns <- function(text) {
  frame <- suppressWarnings(model.frame(as.formula(paste("~ 0 +", text)), d))
  at <- function(data) suppressWarnings(model.matrix(terms(frame), model.frame(terms(frame), data)))
  list(formula = text, matrix = signif(unname(rbind(at(d)[shown, ], at(new))), 9))
}
cases <- c(lapply(smooths, smooth), lapply(plain, columns))
lines <- sapply(cases, jsonlite::toJSON, auto_unbox = TRUE, digits = NA, null = "null")
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "smooth_bases.json")
