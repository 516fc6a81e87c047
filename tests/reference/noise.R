# Fits with a noise structure or a known scale; writes noise.json.
#
#     Rscript tests/reference/noise.R
#
# Needs nlme, metafor, plm and jsonlite.

suppressPackageStartupMessages({
  library(nlme)
  library(metafor)
})
data(Cigar, package = "plm")
cigar <- transform(Cigar, y = log(sales), x = log(price / cpi), z = log(ndi / cpi))
# Gaps and unequal lengths.
holes <- subset(cigar, (state * 7 + year * 3) %% 11 > 1 & year < 75 + state %% 13)
growth <- transform(as.data.frame(Orthodont), visit = age / 2 - 3)
dropout <- subset(growth, seq_len(108) %% 7 != 0)
weight <- transform(as.data.frame(BodyWeight), period = Time - 1)
tight <- lmeControl(
  maxIter = 500, msMaxIter = 500, msMaxEval = 2000, tolerance = 1e-10, returnObject = TRUE
)

describe <- function(model) {
  structure <- model$modelStruct$corStruct
  list(
    llf = as.numeric(logLik(model)), n_parameters = attr(logLik(model), "df"),
    params = unname(if (inherits(model, "lme")) fixef(model) else coef(model)),
    bse = unname(sqrt(diag(vcov(model)))),
    correlations = if (is.null(structure)) list() else I(unname(coef(structure, FALSE))),
    normalized = unname(head(resid(model, type = "normalized"), 12))
  )
}
by_year <- corAR1(form = ~ year | state)
by_visit <- corAR1(form = ~ visit | Subject)
free <- corSymm(form = ~ visit | Subject)
each_visit <- varIdent(form = ~ 1 | age)
each_sex <- varIdent(form = ~ 1 | Sex)
fits <- list(
  cigar_gls = gls(y ~ x + z, cigar, by_year),
  cigar_slopes = lme(y ~ x + z, cigar, list(state = pdDiag(~x)), by_year, control = tight),
  holes_ml = lme(y ~ x + z, holes, ~ 0 + x | state, by_year, method = "ML", control = tight),
  holes_weighted = gls(y ~ x + z, transform(holes, v = 1 / pop), by_year, varFixed(~v)),
  growth_ar1 = lme(distance ~ age * Sex, growth, ~ 1 | Subject, by_visit, control = tight),
  growth_by_sex = lme(
    distance ~ age * Sex, growth, ~ age | Subject, weights = each_sex, control = tight
  ),
  growth_ar1_by_sex = gls(distance ~ age * Sex, growth, by_visit, each_sex),
  mmrm = gls(distance ~ factor(age) * Sex, dropout, free, each_visit),
  mmrm_ml = gls(distance ~ age * Sex, dropout, free, each_visit, method = "ML"),
  mmrm_by_sex = gls(distance ~ age * Sex, dropout, free, varComb(each_visit, each_sex)),
  rats = gls(weight ~ Time * Diet, weight, corAR1(0.99, form = ~ period | Rat))
) |> lapply(describe)

describe_meta <- function(model, variances) {
  list(
    llf = as.numeric(logLik(model)), params = I(unname(coef(model))), bse = I(unname(model$se)),
    variances = I(variances)
  )
}
bcg <- escalc("RR", ai = tpos, bi = tneg, ci = cpos, di = cneg, data = dat.bcg)
schools <- dat.konstantopoulos2011
# By default metafor adds log|X'X|/2 to the REML log-likelihood, which lme4 and nlme do not.
exact <- list(REMLf = FALSE, threshold = 1e-10)
reml <- rma(yi, vi, mods = ~ablat, data = bcg, control = exact)
ml <- rma(yi, vi, data = bcg, method = "ML", control = exact)
common <- rma(yi, vi, data = bcg, method = "EE")
three <- rma.mv(
  yi, vi, random = ~ 1 | district / school, data = schools, control = list(REMLf = FALSE)
)
meta <- list(
  bcg = data.frame(bcg)[c("trial", "yi", "vi", "ablat")],
  schools = data.frame(schools)[c("district", "school", "yi", "vi")],
  reml = describe_meta(reml, reml$tau2), ml = describe_meta(ml, ml$tau2),
  common = describe_meta(common, numeric()), three = describe_meta(three, three$sigma2),
  blups = blup(ml)$pred, profile = confint(reml, type = "PL")$random[1, 2:3]
)
jsonlite::write_json(
  list(nlme = fits, metafor = meta), "tests/reference/noise.json",
  auto_unbox = TRUE, digits = 12, dataframe = "columns"
)
