# Generalised models by glmmTMB, glmer and mgcv; writes families.json.
#
#     python -m tests.reference.family_cases FOLDER && Rscript tests/reference/families.R FOLDER

suppressPackageStartupMessages({
  library(glmmTMB)
  library(lme4)
  library(mgcv)
})
folder <- commandArgs(trailingOnly = TRUE)[1]
read <- function(name) read.csv(file.path(folder, paste0(name, ".csv")), stringsAsFactors = TRUE)

fit <- function(case) {
  data <- read(case$data)
  text <- sub("^(\\w+) \\+ (\\w+) ~", "cbind(\\1, \\2) ~", case$formula)
  if (!is.null(case$offset)) text <- paste0(text, " + offset(", case$offset, ")")
  makers <- list(binomial = binomial, poisson = poisson, negative_binomial = nbinom2, gamma = Gamma)
  family <- do.call(makers[[case$family]], list(link = case$link))
  if (case$points == 1) {
    model <- glmmTMB(as.formula(text), data, family = family)
    dispersion <- switch(case$family, negative_binomial = 1 / sigma(model), gamma = sigma(model)^2, 1)
    return(list(
      params = as.list(fixef(model)$cond), bse = as.list(sqrt(diag(vcov(model)$cond))),
      llf = as.numeric(logLik(model)), aic = AIC(model), dispersion = dispersion,
      variances = lapply(VarCorr(model)$cond, function(v) I(unname(diag(v)))),
      fitted = head(fitted(model), 20)
    ))
  }
  control <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-12, optCtrl = list(maxfun = 1e5))
  model <- glmer(as.formula(text), data, family = family, nAGQ = case$points, control = control)
  # With more than one point, glmer leaves out the likelihood of the saturated model.
  y <- getME(model, "y")
  trials <- weights(model)
  saturated <- if (case$family == "poisson") dpois(y, y, TRUE) else dbinom(round(y * trials), trials, y, TRUE)
  llf <- as.numeric(logLik(model)) + (case$points > 1) * sum(saturated)
  list(
    params = as.list(fixef(model)),
    bse = as.list(setNames(sqrt(diag(as.matrix(vcov(model)))), names(fixef(model)))),
    llf = llf, aic = 2 * attr(logLik(model), "df") - 2 * llf, dispersion = 1,
    variances = lapply(VarCorr(model), function(v) I(unname(diag(v)))),
    fitted = unname(head(fitted(model), 20))
  )
}

# The joint mode of β and δ under ridge penalties on both, given (2 and 3) or estimated.
penalised <- function(sp) {
  data <- read("epil")
  x <- model.matrix(~ 0 + lage + lbase + visit, data)
  z <- model.matrix(~ 0 + factor(subject), data)
  pen <- list(x = list(diag(ncol(x))), z = list(diag(ncol(z))))
  if (!is.null(sp)) pen <- Map(function(own, value) c(own, sp = value), pen, sp)
  y <- data$y
  model <- gam(y ~ x + z, family = poisson, paraPen = pen, method = "ML", control = list(epsilon = 1e-12))
  list(
    coefs = unname(coef(model)), bse = unname(sqrt(diag(model$Vp)))[1:4], edf = sum(model$edf),
    deviance = deviance(model), sp = if (is.null(sp)) unname(model$sp) else sp
  )
}

results <- lapply(jsonlite::read_json(file.path(folder, "cases.json")), fit)
results$mgcv <- list(given = penalised(c(2, 3)), estimated = penalised(NULL))
jsonlite::write_json(results, "tests/reference/families.json", digits = 10, auto_unbox = TRUE)
