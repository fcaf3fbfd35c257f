# Times a replicate of a power analysis in lme4: Rscript planning.R DATA FORMULA FACTOR REPLICATES
# Prints the seconds to simulate and refit, and those with lmerTest's Satterthwaite test as well.
suppressPackageStartupMessages(library(lme4))

arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
data[[arguments[3]]] <- factor(data[[arguments[3]]])
formula <- as.formula(arguments[2])
count <- as.integer(arguments[4])

quietly <- function(call) suppressMessages(suppressWarnings(call))
pilot <- quietly(lmer(formula, data))
refitted <- function() refit(pilot, simulate(pilot)[[1]])
tested <- function() {
  data$simulated <- simulate(pilot)[[1]]
  coef(summary(lmerTest::lmer(update(formula, simulated ~ .), data)))
}

set.seed(1)
for (replicate in list(refitted, tested)) {
  quietly(for (warm in 1:3) replicate())
  used <- system.time(quietly(for (number in seq_len(count)) replicate()))
  cat((used[["user.self"]] + used[["sys.self"]]) / count, "")
}
