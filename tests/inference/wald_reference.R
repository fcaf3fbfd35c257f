# Writes wald_reference.json: Rscript wald_reference.R, in this directory, after effects_reference.R.
suppressMessages({library(lmerTest); library(emmeans)})
emm_options(lmer.df = "satterthwaite", msg.interaction = FALSE)
set.seed(1)
d <- as.data.frame(jsonlite::read_json("effects_reference.json", simplifyVector = TRUE)$data)
tight <- list(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
linear <- lmer(y ~ a * b + log(x) + z + (z | g) + (1 | h), d, control = do.call(lmerControl, tight))
counted <- glmer(cbind(k, size - k) ~ a + b * x + z + (1 | g), d, binomial, control = do.call(glmerControl, c(tight, tolPwrss = 1e-12)))

means <- function(...) emmeans(linear, ...)
marginal <- alist(
  one = means("a"), by = means("a", by = "b", weights = "proportional"), at = means("z", at = list(z = c(-1, 2))),
  slopes = emtrends(linear, "b", var = "z"), pairs = pairs(means("a")), pairs_by = pairs(means("a", by = "b")),
  crossed = pairs(means(~ a * b)), eff = contrast(means("a"), "eff"), poly = contrast(means("a"), "poly"),
  interaction = contrast(means(~ a * b), interaction = "pairwise"),
  holm = pairs(means("a"), adjust = "holm"), sidak = pairs(means("a"), adjust = "sidak"),
  bonferroni = pairs(means("a"), adjust = "bonferroni"), consec = contrast(means(~ a * b), "consec"),
  control = contrast(means("a"), "trt.vs.ctrl", adjust = "mvt"),
  logits = emmeans(counted, "a"), backtransformed = emmeans(counted, "a", type = "response"),
  probabilities = update(regrid(emmeans(counted, "a", regrid = "response"), "logit"), type = "response"),
  logit_pairs = pairs(emmeans(counted, "a")), odds_ratios = pairs(emmeans(counted, "a", type = "response")),
  risk_ratios = pairs(regrid(emmeans(counted, "a", regrid = "response"), "log"), type = "response")
)
tested <- function(call) {
  table <- summary(eval(call), infer = TRUE)
  columns <- c(attr(table, "estName"), "SE", attr(table, "clNames"), "df", "p.value")
  setNames(as.list(table[columns]), c("estimate", "error", "lower", "upper", "df", "p"))
}
test <- contest1D(linear, c(0, 1, -1, 0, 0, 0, 0, 0), rhs = .1, confint = TRUE)
jsonlite::write_json(
  list(means = lapply(marginal, tested), contest = as.list(test)), "wald_reference.json", digits = I(9), na = "null"
)
