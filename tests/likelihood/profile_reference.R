# Writes profile_reference.json: Rscript profile_reference.R
library(lme4)
fits <- list(
  sleep = lmer(Reaction ~ Days + (Days | Subject), sleepstudy),
  dyes = lmer(Yield ~ 1 + (1 | Batch), Dyestuff),
  singular = lmer(Yield ~ 1 + (1 | Batch), Dyestuff2),
  crossed = lmer(diameter ~ 1 + (1 | plate) + (1 | sample), Penicillin),
  weighted = lmer(Reaction ~ Days + (Days || Subject), transform(sleepstudy, w = 1 + Days %% 3), weights = w),
  herds = glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial,
                control = glmerControl(tolPwrss = 1e-12))
)
limits <- lapply(fits, function(fit) {
  found <- confint(fit, quiet = TRUE, signames = FALSE)
  setNames(split(unname(found), row(found)), rownames(found))
})
jsonlite::write_json(limits, "profile_reference.json", digits = 7)
