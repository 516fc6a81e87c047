# Writes inference.json: small-sample tests of public data by lmerTest, pbkrtest and clubSandwich.
#
#     Rscript tests/reference/inference.R
#
# Each case names the package that publishes its data, whose help page credits the collectors.

suppressPackageStartupMessages({
  library(lmerTest)
  library(clubSandwich)
})
invisible(Sys.setlocale("LC_COLLATE", "C")) # sort levels as Python does

# `formula` is hierreg's, and `model` the same in R with its columns in Patsy's order. `joint` lists
# the coefficients to test together. Without a `cluster`, the factors are crossed.
case <- function(dataset, formula, model, cluster, joint, method = "reml", weights = NULL) {
  as.list(environment())
}

cases <- list(
  sleepstudy = case(
    "lme4/sleepstudy", "Reaction ~ Days | Subject", Reaction ~ Days + (Days | Subject),
    "Subject", 1:2
  ),
  chickweight = case(
    "datasets/ChickWeight", "weight ~ C(Diet) * Time + (Time | Chick)",
    weight ~ factor(Diet) * Time + (Time | Chick), "Chick", 6:8
  ),
  chickweight_ml = case(
    "datasets/ChickWeight", "weight ~ C(Diet) * Time + (Time | Chick)",
    weight ~ factor(Diet) * Time + (Time | Chick), "Chick", 2:4, "ml"
  ),
  produc_by_region = case(
    "plm/Produc", "np.log(gsp) ~ np.log(emp) + unemp + (unemp || state)",
    log(gsp) ~ log(emp) + unemp + (unemp || state), "region", 2:3
  ),
  produc_weighted = case(
    "plm/Produc", "np.log(gsp) ~ np.log(emp) + unemp + (1 | state)",
    y ~ 0 + one + x1 + x2 + (0 + one | state), "state", 2:3,
    weights = "unemp"
  ),
  pixel_nested = case(
    "nlme/Pixel", "pixel ~ day + I(day**2) + (day | Dog) + (1 | Dog:Side)",
    pixel ~ day + I(day^2) + (day | Dog) + (1 | Dog:Side), "Dog", 2:3
  ),
  oats_nested_singular = case(
    "nlme/Oats", 'Q("yield") ~ Variety + nitro + (nitro | Block) + (1 | Block:Variety)',
    yield ~ Variety + nitro + (nitro | Block) + (1 | Block:Variety), "Block", 2:4
  ),
  dyestuff2_zero_variance = case(
    "lme4/Dyestuff2", "Yield ~ 1 | Batch", Yield ~ 1 + (1 | Batch), "Batch", 1
  ),
  loblolly_singular = case(
    "datasets/Loblolly", "height ~ age + I(age**2) + (age | Seed)",
    height ~ age + I(age^2) + (age | Seed), "Seed", 2:3
  ),
  grunfeld_crossed = case(
    "plm/Grunfeld", "np.log(inv) ~ np.log(value) + np.log(capital) + (1 | firm) + (1 | year)",
    log(inv) ~ log(value) + log(capital) + (1 | firm) + (1 | year), NULL, 2:3
  ),
  grunfeld_no_groups = case(
    "plm/Grunfeld", "inv ~ value + capital", inv ~ value + capital, "firm", 2:3
  )
)

read_dataset <- function(dataset) {
  where <- strsplit(dataset, "/")[[1]]
  frame <- as.data.frame(get(data(list = where[2], package = where[1], envir = environment())))
  frame[] <- lapply(frame, function(x) if (is.factor(x)) as.character(x) else x)
  frame
}

# pbkrtest and clubSandwich take no weights for lmer, so the rows are multiplied by their roots.
weighted_produc <- function(frame) {
  columns <- with(frame, cbind(y = log(gsp), one = 1, x1 = log(emp), x2 = unemp))
  data.frame(state = frame$state, sqrt(frame$unemp) * columns)
}

f_test <- function(statistic, df, pvalue) list(statistic = statistic, df = df, pvalue = pvalue)

satterthwaite <- function(fit, contrasts) {
  table <- coef(summary(fit))
  test <- contest(fit, contrasts)
  list(
    bse = I(table[, "Std. Error"]), df = I(table[, "df"]),
    joint = f_test(test[["F value"]], test[["DenDF"]], test[["Pr(>F)"]])
  )
}

kenward_roger <- function(fit, contrasts) {
  table <- coef(summary(fit, ddf = "Kenward-Roger"))
  test <- pbkrtest::KRmodcomp(fit, contrasts)$test["Ftest", ]
  list(
    bse = I(table[, "Std. Error"]), df = I(table[, "df"]),
    joint = f_test(test$stat, test$ddf, test$p.value)
  )
}

robust <- function(type, fit, contrasts, clusters) {
  covariance <- vcovCR(fit, cluster = clusters, type = type)
  table <- coef_test(fit, covariance)
  test <- Wald_test(fit, contrasts, covariance, test = "HTZ")
  joint <- f_test(test$Fstat, test$df_denom, test$p_val)
  list(bse = I(table$SE), df = I(table$df_Satt), joint = joint)
}

record <- function(spec) {
  frame <- read_dataset(spec$dataset)
  if (!is.null(spec$weights)) frame <- weighted_produc(frame)
  mixed <- !is.null(lme4::findbars(spec$model))
  fit <- if (mixed) {
    control <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10, maxfun = 1e5))
    suppressMessages(do.call("lmer", list(spec$model, frame, spec$method == "reml", control)))
  } else {
    lm(spec$model, frame)
  }
  contrasts <- diag(ncol(model.matrix(fit)))[spec$joint, , drop = FALSE]
  tests <- list()
  if (mixed) tests$satterthwaite <- satterthwaite(fit, contrasts)
  if (mixed && spec$method == "reml") tests[["kenward-roger"]] <- kenward_roger(fit, contrasts)
  for (type in if (!is.null(spec$cluster)) paste0("CR", 0:3)) {
    plain <- if (mixed) as(fit, "lmerMod") else fit
    tests[[type]] <- robust(type, plain, contrasts, frame[[spec$cluster]])
  }
  c(
    Filter(length, spec[c("dataset", "formula", "method", "weights", "cluster")]),
    list(singular = mixed && lme4::isSingular(fit), joint = I(spec$joint - 1), tests = tests)
  )
}

script <- sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))
jsonlite::write_json(
  lapply(cases, record), file.path(dirname(script), "inference.json"),
  auto_unbox = TRUE, digits = I(10), pretty = TRUE
)
