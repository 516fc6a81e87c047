# Fits with an empty cell; writes aliased.json.
#
#     Rscript tests/reference/aliased.R
#
# Needs lmerTest, pbkrtest, emmeans, nlme and jsonlite. Oats is Yates's split plot, from nlme.

suppressPackageStartupMessages({
  library(lmerTest)
  library(emmeans)
})
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12, maxfun = 1e5))
oats <- as.data.frame(nlme::Oats)
oats$Block <- factor(oats$Block, ordered = FALSE)

without_cell <- function(variety, nitrogen) {
  data <- oats[!(oats$Variety == variety & oats$nitro == nitrogen), ]
  data$nitro <- factor(data$nitro)
  model <- suppressMessages(
    lmer(yield ~ Variety * nitro + (1 | Block / Variety), data, control = tight)
  )
  params <- fixef(model, add.dropped = TRUE)
  padded <- function(values) unname(values[names(params)])
  plain <- coef(summary(model))
  adjusted <- coef(summary(model, ddf = "Kenward-Roger"))
  means <- as.data.frame(emmeans(model, ~ Variety * nitro, lmer.df = "satterthwaite"))
  list(
    variety = variety, nitro = nitrogen, params = unname(params), bse = padded(plain[, 2]),
    df_satterthwaite = padded(plain[, 3]), bse_kr = padded(adjusted[, 2]),
    df_kr = padded(adjusted[, 3]), llf = as.numeric(logLik(model)), aic = AIC(model),
    edf = sum(hatvalues(model)), means = means$emmean, means_se = means$SE
  )
}

cases <- list(
  last = without_cell("Victory", 0.6), inner = without_cell("Marvellous", 0.2),
  reference = without_cell("Golden Rain", 0)
)
writeLines(
  jsonlite::toJSON(cases, digits = 12, auto_unbox = TRUE, na = "null"), "tests/reference/aliased.json"
)
