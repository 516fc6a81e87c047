# Writes margins.json: ANOVA tables by lmerTest, and means, contrasts and slopes by emmeans.
#
#     python -m tests.reference.margins_cases FOLDER && Rscript tests/reference/margins.R FOLDER
#
# The data are lme4's cake, nlme's Oats and HSAUR's BtheB, whose help pages credit the collectors.

suppressPackageStartupMessages({
  library(lmerTest)
  library(emmeans)
})
invisible(Sys.setlocale("LC_COLLATE", "C")) # sort levels as Python does
emm_options(lmer.df = "satterthwaite", msg.interaction = FALSE)
folder <- commandArgs(TRUE)[1]

# The means of `of` within `by` are compared, and so are the slopes in `slope` between those of `of`.
case <- function(data, model, of, by = NULL, slope = NULL) as.list(environment())
split_plot <- angle ~ recipe * heat + (1 | recipe:replicate)
cases <- list(
  cake = case("cake", split_plot, "heat", "recipe"),
  cake_unbalanced = case("cake_unbalanced", split_plot, "heat"),
  cake_empty = case("cake_empty", split_plot, "heat"),
  oats = case("oats", yield ~ Variety * factor(nitro) + (1 | Block / Variety), "nitro"),
  oats_slopes = case(
    "oats_unbalanced", yield ~ Variety * nitro + (1 | Block / Variety), "Variety", slope = "nitro"
  ),
  btheb = case("btheb", bdi ~ pre + treatment * visit + (1 | subject), "visit", "treatment"),
  btheb_three_way = case(
    "btheb", bdi ~ log(pre) + drug * treatment * visit + length + (1 | subject), "visit"
  ),
  btheb_slopes = case(
    "btheb", bdi ~ pre * treatment * visit + (1 | subject), "visit", "treatment", "pre"
  )
)

numbers <- function(grid) {
  table <- as.data.frame(summary(grid, infer = TRUE))
  setNames(table[tail(names(table), 7)], c(
    "estimate", "std_error", "df", "conf_low", "conf_high", "statistic", "p_value"
  ))
}

tests <- function(fit, type) {
  table <- suppressMessages(anova(fit, type = type))
  data.frame(
    term = rownames(table), statistic = table$`F value`, df_num = table$NumDF,
    df_denom = table$DenDF, p_value = table$`Pr(>F)`
  )
}

answers <- lapply(cases, function(case) {
  data <- read.csv(file.path(folder, paste0(case$data, ".csv")), stringsAsFactors = TRUE)
  control <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-11))
  fit <- suppressMessages(do.call(lmer, list(case$model, data, control = control)))
  means <- emmeans(fit, case$of, by = case$by, data = data)
  set.seed(1)
  found <- list(
    type_2 = tests(fit, 2), type_3 = tests(fit, 3), means = numbers(means),
    tukey = numbers(pairs(means)), poly = numbers(contrast(means, "poly")),
    dunnett = numbers(contrast(means, "trt.vs.ctrl", adjust = "mvt"))
  )
  for (adjust in c("holm", "bonferroni", "sidak", "fdr", "none")) {
    found[[adjust]] <- numbers(contrast(means, "consec", adjust = adjust))
  }
  if (!is.null(case$slope)) {
    slopes <- emtrends(fit, case$of, by = case$by, var = case$slope, data = data)
    found$slopes <- numbers(slopes)
    found$slope_pairs <- numbers(pairs(slopes, by = NULL))
  }
  found
})
jsonlite::write_json(
  answers, "tests/reference/margins.json", dataframe = "columns", digits = I(8), na = "null"
)
