# Times lme4 on one case: Rscript likelihood.R DATA FORMULA FAMILY REML FACTORS BUDGET
# Prints the median wall and CPU seconds of a fit, and its log-likelihood.
suppressPackageStartupMessages(library(lme4))

arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1], stringsAsFactors = TRUE)
formula <- as.formula(arguments[2])
family <- arguments[3]
for (name in setdiff(strsplit(arguments[5], ",")[[1]], "-")) data[[name]] <- factor(data[[name]])
budget <- as.numeric(arguments[6])

fit <- function() {
  if (family == "gaussian") lmer(formula, data, REML = as.logical(arguments[4])) else glmer(formula, data, family)
}
quietly <- function(call) suppressMessages(suppressWarnings(call))

# The first fits of a session also load and compile code.
for (repetition in 1:3) {
  lmer(Reaction ~ Days + (Days | Subject), sleepstudy)
  glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial)
}

wall <- cpu <- numeric()
while (sum(wall) < budget) {
  started <- Sys.time()
  used <- system.time(model <- quietly(fit()), gcFirst = FALSE)
  wall <- c(wall, as.numeric(Sys.time() - started, units = "secs"))
  cpu <- c(cpu, used[["user.self"]] + used[["sys.self"]])
}
cat(median(wall), median(cpu), format(as.numeric(logLik(model)), digits = 12), "\n")
