# Times one point estimate: Rscript crossed.R DATA FORMULA FAMILY
# Prints its wall and CPU seconds.
arguments <- commandArgs(trailingOnly = TRUE)
data <- transform(read.csv(arguments[1]), subject = factor(subject), item = factor(item))
formula <- as.formula(arguments[2])
if (arguments[3] == "cumulative") data$y <- ordered(data$y)

fit <- switch(arguments[3],
  bernoulli = function(rows) lme4::glmer(formula, rows, binomial),
  negbinomial = function(rows) glmmTMB::glmmTMB(formula, rows, glmmTMB::nbinom2),
  cumulative = function(rows) ordinal::clmm(formula, data = rows)
)

# The first fit of a session also loads code.
invisible(suppressWarnings(fit(droplevels(subset(data, as.integer(subject) <= 10 & as.integer(item) <= 30)))))
used <- system.time(fit(data))
cat(used[["elapsed"]], used[["user.self"]] + used[["sys.self"]], "\n")
