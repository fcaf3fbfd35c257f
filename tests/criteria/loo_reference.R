# Writes loo_reference.json: R's loo on the series that test_psis.py makes. Run it in this folder.
state <- 1
uniform <- vapply(seq_len(2000), function(i) (state <<- (state * 16807) %% 2147483647) / 2147483647, 0)
series <- function(memory) as.numeric(stats::filter(qnorm(uniform) * sqrt(1 - memory^2), memory, "recursive"))
grid <- expand.grid(spread = c(0.1, 0.6, 1.3), memory = c(-0.3, 0, 0.8))
log_lik <- mapply(function(spread, memory) -(1 + spread * series(memory))^2 / 2, grid$spread, grid$memory)
r_eff <- loo::relative_eff(exp(log_lik), chain_id = rep(1:4, each = 500))
found <- suppressWarnings(loo::loo(log_lik, r_eff = r_eff))
waic <- suppressWarnings(loo::waic(log_lik))
jsonlite::write_json(
  c(grid, list(r_eff = r_eff), as.data.frame(found$pointwise), as.data.frame(waic$pointwise)),
  "loo_reference.json", digits = 12, pretty = TRUE
)
