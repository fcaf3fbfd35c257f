# Writes brms_families.json: brms's links, response terms and default priors for each one-column family.
# Run it in this folder, with brms 2.23.
library(brms)
names <- c(
  "asym_laplace", "com_poisson", "discrete_weibull", "frechet", "gen_extreme_value", "geometric",
  "hurdle_gamma", "hurdle_negbinomial", "hurdle_poisson", "inverse.gaussian", "negbinomial2", "von_mises",
  "wiener", "xbeta", "zero_inflated_asym_laplace", "zero_inflated_beta", "zero_inflated_beta_binomial",
  "zero_inflated_binomial"
)
data <- data.frame(count = c(0, 3, 40, 7, 19), share = c(0.02, 0.3, 0.15, 0.7, 0.05), x = 1:5, n = 50, up = 1)
describe <- function(name) {
  family <- brmsfamily(name)
  left <- if (family$type == "int") "count" else "share"
  if ("trials" %in% family$ad) left <- "count | trials(n)"
  if ("dec" %in% family$ad) left <- "share | dec(up)"
  priors <- function(others) {
    formula <- bf(as.formula(paste(left, "~ x")), flist = lapply(others, function(dpar) as.formula(paste(dpar, "~ x"))))
    table <- as.data.frame(default_prior(formula, data, family))
    table <- table[nzchar(table$prior), ]
    as.list(setNames(table$prior, trimws(paste(table$class, table$dpar))))
  }
  list(
    left = left, links = I(get(paste0(".family_", name), asNamespace("brms"))()$links), dpars = I(family$dpars),
    terms = I(setdiff(family$ad, c("subset", "index", "mi"))),
    priors = priors(character()), priors_with_formulas = priors(family$dpars[-1])
  )
}
jsonlite::write_json(list(data = as.list(data), families = sapply(names, describe, simplify = FALSE)),
  "brms_families.json", auto_unbox = TRUE)
