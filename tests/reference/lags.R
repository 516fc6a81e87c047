# plm's lags and differences on a panel with holes. Run from this folder: Rscript lags.R
library(plm)
data("Grunfeld", package = "plm")
set.seed(1)
holed <- Grunfeld[Grunfeld$firm <= 4 & Grunfeld$year < 1947, ]
holed <- holed[-sample(nrow(holed), 8), c("firm", "year", "inv", "value")]
holed$value[c(5, 22)] <- NA
p <- pdata.frame(holed, index = c("firm", "year"))
terms <- list(
  "lag(value)" = lag(p$value), "lag(value, 2)" = lag(p$value, 2),
  "lag(value, k=-1)" = lag(p$value, -1), "diff(value)" = diff(p$value),
  "diff(value, 3)" = diff(p$value, 3), "lag(np.log(value))" = lag(log(p$value)),
  "np.log(lag(value))" = log(lag(p$value)), "lag(diff(value))" = lag(diff(p$value)),
  "diff(diff(value))" = diff(diff(p$value)), "I(value / lag(inv))" = p$value / lag(p$inv)
)
out <- list(data = as.list(holed), terms = lapply(terms, as.numeric))
writeLines(jsonlite::toJSON(out, digits = 12, na = "null"), "lags.json")
