# Writes model_matrices.json, the expected values of test_model_matrix.py: Rscript model_matrices.R
d <- expand.grid(a = c("a1", "a2"), b = c("lo", "mid", "hi"), c = c("u", "v", "w"), rep = 1:2)
i <- seq_len(nrow(d))
d <- transform(d, x = (i * 7) %% 11 + 1, z = (i * 5) %% 13 - 4, l = i %% 5 < 2, k = c(10, 2, 33)[i %% 3 + 1])

formulas <- c(
  "1", "a", "0 + a", "a - 1", "-1 + b", "0 + a + b", "a*b", "b*a", "a:b", "0 + a:b", "a/b", "b/a", "a/b/c",
  "b/(x + z)", "(a + b)/c", "0 + (a + b)*c", "b*a*x - 1", "a:b:c", "a:b + a + b", "z*x + x:z:a", "a*b*c",
  "(a + b + c)^2", "(a + b + c + x)^3", "(a + b + x)^2 - a:b", "a*b - b:a", "a*b - a", "a*b - a - b", "a:b + b:a",
  "a + x:a", "x:a", "0 + x:a", "0 + x + x:a", "0 + x + b", "0 + x*b", "0 + x:z + a:b", "0 + x + a:b + x:c",
  "a:c + b:c", "a:b + a:c", "a:b + a:b:c", "a + a:b:c", "x + z:x", "x:a + x:b", "x:z + x:a", "a*(b + c)",
  "(a + b)*(c + x)", "(a + b):(c + x)", "a*b/c", "a/b*c", "a + b %in% a", "(b + c) %in% a", "a:b*c", "a*b:c",
  "0 + a + 1", "1 + a - 1", "a - 0", "a - (b - 1)", "(a - 1)*b", "a + a + b - a", "x - z", "-x + z", "(a*b)^2",
  "l", "0 + l", "l*b", "x:l", "0 + l:a", "factor(k)", "factor(k)*x", "0 + factor(k):a", "as.factor(k)",
  "factor(k, levels = c(33, 2, 10))", "relevel(b, ref = 'hi')", "I(x^2)", "I(-x^2)", "I(2^-z)", "I(2^x^0.5)",
  "I((x + z)*k)", "I(x + z*k)", "I(x/1e3) + I(x*1e5) + I(x*.0001)", "I(x %% 3) + I(z %/% 2)", "I(x - z - k)",
  "I(x > 4)", "I(b != 'mid')*x", "I(x > 4 & !l | z == 0)", "I(b %in% c('lo', 'hi'))", "I(l + l)",
  "ifelse(b == 'lo', -0.5, 0.5)", "ifelse(x > 5, 'big', 'small')", "log(x) + exp(z/10) + sqrt(x)",
  "log(x, 2) + log10(x) + log1p(x)", "abs(z) + pmin(x, 5) + round(x/7, 1)", "scale(x)", "scale(log(x))*a",
  "scale(x, scale = FALSE)", "scale(x, center = FALSE)", "scale(x, 3, 2)", "I(scale(x)^2)", "I(x - mean(x))",
  "I((x - median(x))/sd(x))", "poly(x, 1)", "poly(x, 3)", "poly(x, 2)*b", "b:poly(x, 2)",
  "poly(x, 2):poly(z, 2)", "poly(x, degree = 2, raw = TRUE)", "x + offset(log(k))", "as.numeric(l)"
)
codings <- list(
  sum = contr.sum, helmert = contr.helmert, poly = contr.poly, deviation = function(n) contr.sum(n) / 2,
  sdif = MASS::contr.sdif
)

# A column is recorded by its name and by its sum under uneven weights.
record <- function(formula, scheme = NULL) {
  coding <- if (!is.null(scheme)) list(a = codings[[scheme]](2), b = codings[[scheme]](3))
  X <- model.matrix(as.formula(paste("~", formula)), d, contrasts.arg = coding)
  row <- list(formula, scheme, I(brms:::rename(colnames(X))), I(unname(drop(sqrt(i) %*% X))))
  jsonlite::toJSON(row, auto_unbox = TRUE, digits = 9, null = "null")
}
rows <- c(
  sapply(formulas, record),
  outer(c("a*b", "0 + a*b", "a/b", "x*b + a"), names(codings), Vectorize(record))
)
writeLines(c("[", paste(rows, collapse = ",\n"), "]"), "model_matrices.json")
