# R's brms as a worker: see workers.py for the protocol.
suppressPackageStartupMessages(library(brms))

now <- function() as.numeric(Sys.time())
seconds <- function(call) {
  started <- now()
  force(call)
  now() - started
}

model_of <- function(case) {
  data <- read.csv(case$path, stringsAsFactors = TRUE)
  for (name in case$factors) data[[name]] <- factor(data[[name]])
  formulas <- lapply(c(unlist(case$formula), unlist(case$more)), as.formula)
  formula <- if (length(case$formula) > 1) {
    Reduce(`+`, lapply(formulas, bf))
  } else {
    do.call(bf, c(formulas, case$fixed, if (isTRUE(case$nl)) list(nl = TRUE)))
  }
  if (!is.null(case$rescor)) formula <- formula + set_rescor(case$rescor)
  family <- if (length(case$family) > 1) {
    do.call(mixture, as.list(case$family))
  } else {
    do.call(brmsfamily, c(list(case$family), link = case$link, case$family_args))
  }
  prior <- Reduce(`+`, lapply(case$priors, do.call, what = set_prior), empty_prior())
  matrix_in <- function(file) as.matrix(read.csv(file.path(dirname(case$path), file), row.names = 1))
  list(formula = formula, data = data, family = family, prior = prior, data2 = lapply(case$data2, matrix_in))
}

# A fixed folder for the program lets cmdstanr find its executable again.
folder_of <- function(request) file.path(request$work, "brms", request$case$id)
executables <- function(folder) file.mtime(list.files(folder, "^model_[0-9a-f]+$", full.names = TRUE))
sample_model <- function(..., control = NULL) {
  control <- c(control, if (!is.null(needs$adapt_delta)) list(adapt_delta = needs$adapt_delta))
  init <- if (!is.null(needs$init)) function() lapply(needs$init, unlist)
  fitter <- if (isTRUE(needs$imputed)) brm_multiple else brm
  data <- if (isTRUE(needs$imputed)) split(model$data, model$data$.imp) else model$data
  fitter(model$formula, data, model$family, model$prior, data2 = if (length(model$data2)) model$data2, init = init,
         control = control, backend = "cmdstanr", cores = 2, refresh = 0, ...)
}

task_setup <- function(request) {
  cmdstanr::cmdstan_model(cmdstanr::write_stan_file("parameters { real x; } model { x ~ normal(0, 1); }"))
  list(done = TRUE)
}

task_program <- function(request) {
  model <- model_of(request$case)
  dir.create(folder <- folder_of(request), showWarnings = FALSE, recursive = TRUE)
  cmdstanr::write_stan_json(unclass(do.call(standata, c(unname(model[1]), model[-1]))), file.path(folder, "data.json"))
  writeLines(do.call(stancode, c(unname(model[1]), model[-1])), file.path(folder, "program.txt"))
  list(done = TRUE)
}

task_warm <- function(request) {
  stopifnot("no precompiled header" = length(Sys.glob(file.path(request$work, "cmdstan/stan/src/stan/model/*.gch/*.gch"))) > 0)
  model <<- model_of(needs <<- request$case)
  dir.create(folder <- folder_of(request), showWarnings = FALSE, recursive = TRUE)
  options(cmdstanr_write_stan_file_dir = folder)
  small <- function() seconds(sample_model(chains = 1, iter = 20, seed = 1, control = list(max_treedepth = 3)))
  record <- file.path(folder, "compile_seconds")
  if (!file.exists(record)) unlink(list.files(folder, "^model_", full.names = TRUE))
  first <- small()
  if (!file.exists(record)) writeLines(format(first - small()), record)
  list(compile = as.numeric(readLines(record)))
}

task_fit <- function(request) {
  before <- executables(folder_of(request))
  iter <- if (is.null(request$iter)) 2000 else request$iter
  time <- seconds(fit <<- sample_model(seed = request$seed, iter = iter))
  stopifnot("brms compiled again" = length(before) > 0 && identical(before, executables(folder_of(request))))
  draws <- as_draws_array(fit, variable = grep(request$pattern, variables(fit), value = TRUE, perl = TRUE))
  draws <- draws[, 1:4, ]  # Of several imputations, the first.
  writeBin(as.vector(unclass(draws)), request$draws)
  divergences <- sum(nuts_params(fit, pars = "divergent__")$Value)
  list(seconds = time, shape = rev(dim(draws)), divergences = divergences)
}

task_call <- function(request) {
  code <- parse(text = request$code)
  file <- file.path(tempdir(), "fit.rds")
  if (startsWith(request$code, "readRDS")) saveRDS(fit, file)
  drawn <- function(plots) {
    pdf(NULL)
    on.exit(dev.off())
    force(plots)
  }
  known <- list2env(list(drawn = drawn, file = file, new = head(fit$data, 100)))
  eval(head(code, -1), known)  # Only the last statement is timed.
  times <- numeric()
  while (length(times) < request$repeats && sum(times) < request$budget) {
    times <- c(times, seconds(eval(tail(code, 1), known)))
  }
  list(seconds = sort(times)[ceiling(length(times) / 2)])
}

task_kfold <- function(request) {
  options(mc.cores = 2)  # kfold keeps its own `cores` argument from the refits.
  time <- seconds(result <- kfold(fit, folds = unlist(request$folds), save_fits = TRUE))
  # Each chain gives an estimate of its own for a fold.
  variances <- apply(result$fits, 1, function(fold) {
    density <- exp(log_lik(fold$fit, newdata = fit$data[fold$omitted, ], allow_new_levels = TRUE))
    chain <- rep(1:4, each = nrow(density) / 4)
    var(rowSums(log(rowsum(density, chain)))) / 4
  })
  list(seconds = time, elpd = result$estimates["elpd_kfold", "Estimate"], mcse = sqrt(sum(variances)))
}

fit <- NULL
input <- file("stdin", "r")
while (length(line <- readLines(input, 1)) > 0) {
  request <- jsonlite::fromJSON(line, simplifyVector = FALSE)
  reply <- tryCatch(
    {
      if (is.null(request$saved)) {
        cmdstanr::set_cmdstan_path(file.path(request$work, "cmdstan"))
      } else { # A call on a saved fit. Loading that, and the call's package, is not timed.
        if (!identical(request$saved, attr(fit, "saved"))) fit <- structure(readRDS(request$saved), saved = request$saved)
        for (package in regmatches(request$code, gregexpr("\\w+(?=::)", request$code, perl = TRUE))[[1]]) loadNamespace(package)
      }
      get(paste0("task_", request$task))(request)
    },
    error = function(error) list(error = conditionMessage(error))
  )
  jsonlite::write_json(reply, paste0(request$reply, ".part"), auto_unbox = TRUE, digits = NA)
  file.rename(paste0(request$reply, ".part"), request$reply)
}
