# Panel estimators and tests, model comparisons and influence on public data; writes panel.json.
#
#     Rscript tests/reference/panel.R
#
# Needs plm, lme4, clubSandwich and jsonlite. The help pages of the data sets credit their sources.

suppressPackageStartupMessages({
  library(lme4)
  library(plm)
  library(clubSandwich)
})
data(Grunfeld, Produc, EmplUK, package = "plm")
tight <- lmerControl(
  optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12, maxfun = 1e5), calc.derivs = FALSE
)
fit <- function(formula, data, ...) {
  suppressMessages(suppressWarnings(do.call(lmer, list(formula, data, control = tight, ...))))
}
estimates <- function(model, covariance = vcov(model)) {
  list(params = unname(coef(model)), bse = unname(sqrt(diag(as.matrix(covariance)))))
}

# `response` and `terms` are written so that R and Patsy both read them, given log().
panel <- function(dataset, data, response, terms, group) {
  # plm's auxiliary regression needs plain names.
  plain <- paste0("x", seq_along(terms))
  data[c("y", plain)] <- model.frame(reformulate(terms, response), data)
  formula <- reformulate(plain, "y")
  by_plm <- function(model) plm(formula, data, index = c(group, "year"), model = model)
  within <- by_plm("within")
  random <- by_plm("random")
  variances <- ercomp(random)$sigma2
  own <- pvcm(formula, data, index = c(group, "year"), model = "within")

  means <- paste0("mean", seq_along(terms))
  data[means] <- lapply(data[plain], ave, data[[group]])
  mundlak <- fit(reformulate(c(plain, means, sprintf("(1 | %s)", group)), "y"), data)
  robust <- Wald_test(mundlak, constrain_zero(means), vcov = "CR2", test = "HTZ")

  list(
    dataset = dataset, response = response, terms = I(terms), group = group,
    pooled = estimates(by_plm("pooling")),
    within = estimates(within),
    within_cr0 = estimates(within, vcovHC(within, method = "arellano", type = "HC0")),
    mean_group = estimates(pmg(formula, data, index = c(group, "year"), model = "mg")),
    group_ols = unname(as.matrix(coef(own))),
    balanced = is.pbalanced(data, index = c(group, "year")),
    random = c(estimates(random), lambda = unname(variances["idios"] / variances["id"])),
    hausman = unname(phtest(formula, data, index = c(group, "year"), method = "aux")$statistic),
    mundlak = list(
      params = unname(fixef(mundlak)), bse = unname(sqrt(diag(as.matrix(vcov(mundlak))))),
      statistic = robust$Fstat, df_denom = robust$df_denom, pvalue = robust$p_val
    )
  )
}

ratio <- function(small, large, refit) {
  table <- suppressMessages(anova(small, large, refit = refit))
  list(statistic = table$Chisq[2], df = table$Df[2], pvalue = table[["Pr(>Chisq)"]][2])
}

# Nakagawa and Schielzeth's shares, with Johnson's mean over rows for varying slopes.
shares <- function(model) {
  z <- as.matrix(getME(model, "Z") %*% getME(model, "Lambda"))
  parts <- c(var(predict(model, re.form = NA)), sigma(model)^2 * c(mean(rowSums(z^2)), 1))
  parts / sum(parts)
}

profiled <- function(model) {
  bounds <- suppressMessages(confint(model, parm = "theta_", oldNames = FALSE))
  unname(bounds[!startsWith(rownames(bounds), "cor"), ]^2)
}

slopes <- fit(Reaction ~ Days + (Days | Subject), sleepstudy)
intercepts <- fit(Reaction ~ Days + (1 | Subject), sleepstudy)
result <- list(
  panels = list(
    grunfeld = panel("plm/Grunfeld", Grunfeld, "inv", c("value", "capital"), "firm"),
    produc = panel(
      "plm/Produc", Produc, "log(gsp)", c("log(pcap)", "log(pc)", "log(emp)", "unemp"), "state"
    ),
    empluk = panel("plm/EmplUK", EmplUK, "log(emp)", c("log(wage)", "log(capital)"), "firm")
  ),
  sleepstudy = list(
    without_days = ratio(fit(Reaction ~ 1 + (Days | Subject), sleepstudy), slopes, TRUE),
    without_slopes = ratio(intercepts, slopes, FALSE),
    shares = shares(slopes),
    leverage = unname(hatvalues(slopes)),
    studentized = unname(rstudent(slopes)),
    cooks_distance = unname(cooks.distance(slopes))
  ),
  profiles = list(
    sleepstudy = profiled(refitML(slopes)),
    dyestuff = profiled(fit(Yield ~ 1 + (1 | Batch), Dyestuff, REML = FALSE)),
    dyestuff2 = profiled(fit(Yield ~ 1 + (1 | Batch), Dyestuff2, REML = FALSE)),
    penicillin = profiled(fit(diameter ~ (1 | plate) + (1 | sample), Penicillin, REML = FALSE))
  ),
  bootstrap = local({
    read <- function(model) c(fixef(model), diag(VarCorr(model)$Subject), sigma(model)^2)
    draws <- suppressMessages(suppressWarnings(bootMer(slopes, read, 4000, seed = 1)))$t
    list(size = nrow(draws), mean = unname(colMeans(draws)), sd = unname(apply(draws, 2, sd)))
  })
)

script <- sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))
path <- file.path(dirname(script), "panel.json")
jsonlite::write_json(result, path, auto_unbox = TRUE, digits = I(12), pretty = TRUE)
