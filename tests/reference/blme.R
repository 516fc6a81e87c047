# Fits under blme's default covariance prior. Run from this folder: Rscript blme.R > blme.json
suppressMessages(library(blme))
# With several terms, the other optimisers stop short of the optimum of blme's own criterion.
tight <- list(FtolAbs = 1e-13, XtolRel = 1e-10)
control <- lmerControl(optimizer = "Nelder_Mead", optCtrl = tight, calc.derivs = FALSE)
sleep <- transform(sleepstudy, w = 1 + Days %% 3)
few <- droplevels(subset(sleep, as.integer(Subject) <= 5))
fits <- list(
  zero_variance = blmer(Yield ~ 1 + (1 | Batch), Dyestuff2, control = control),
  slopes = blmer(Reaction ~ Days + (Days | Subject), few, control = control),
  ml = blmer(Reaction ~ Days + (Days | Subject), few, REML = FALSE, control = control),
  diagonal = blmer(Reaction ~ Days + (Days || Subject), few, control = control),
  weights = blmer(Reaction ~ Days + (Days | Subject), sleep, weights = w, control = control),
  nested = blmer(strength ~ 1 + (1 | batch / cask), Pastes, control = control),
  crossed = blmer(diameter ~ 1 + (1 | plate) + (1 | sample), Penicillin, control = control)
)
# glmer's default tolerance leaves its Laplace approximation slightly off.
laplace <- glmerControl(optimizer = "Nelder_Mead", optCtrl = tight, tolPwrss = 1e-12)
fits$binomial <- bglmer(
  cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial, control = laplace
)
numbers <- function(x) paste0("[", paste(sprintf("%.10g", x), collapse = ", "), "]")
describe <- function(name) {
  fit <- fits[[name]]
  parts <- as.data.frame(VarCorr(fit))
  sprintf(
    ' "%s": {"beta": %s, "sds": %s, "correlations": %s}', name, numbers(fixef(fit)),
    numbers(sort(parts$sdcor[is.na(parts$var2)])), numbers(parts$sdcor[!is.na(parts$var2)])
  )
}
full <- lmer(Reaction ~ Days + (Days | Subject), sleepstudy, REML = FALSE, control = control)
bounds <- confint(full, parm = "theta_", quiet = TRUE)
extra <- sprintf(
  ' "ml_profile": {"low": %s, "high": %s, "principal_sds": %s}', numbers(bounds[, 1]),
  numbers(bounds[, 2]), numbers(rePCA(full)$Subject$sdev * sigma(full))
)
cat("{", paste(c(sapply(names(fits), describe), extra), collapse = ",\n"), "}\n", sep = "\n")
