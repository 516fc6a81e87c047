# Fits of formulas as R's users type them. From this folder: Rscript formulas.R
set.seed(1)
n <- 36
data <- data.frame(
  y = round(rnorm(n), 2), x = round(runif(n, 1, 3), 3), z = round(rnorm(n), 2),
  n = sample(5:50, n), k = rep(1:3, 12), f = rep(c("a", "b", "c"), each = 12),
  year = sample(2001:2012, n, replace = TRUE)
)
new <- transform(data[c(1, 17, 30), ], x = c(1.5, 2, 2.5), year = c(1999, 2005.5, 2015))
rownames(new) <- NULL

same <- c(
  "y ~ poly(x, 3)", "y ~ poly(year, 5) + z", "y ~ poly(x, degree = 2):f", "y ~ poly(z)",
  "y ~ .", "y ~ . - n - year", "y ~ (. - f - n - year)**2", "y ~ . + I(x**2)",
  "y ~ 0 + . - f", "y ~ f * (. - n - year - k)"
)
habits <- c(
  "y ~ log(x)", "log(n) ~ sqrt(x) + exp(z) + log10(n + x)", "y ~ log(x, base = 2)",
  "y ~ as.factor(k) * x", "y ~ factor(k, levels = c(3, 1, 2))", "y ~ ordered(k)",
  "y ~ relevel(factor(k), ref = '2') + relevel(factor(f), 'b')",
  "y ~ (x + z + f)^2", "y ~ (. - f - n - year)^2", "y ~ x + I(x^2) + I((z - 1)^3)",
  "y ~ x + offset(log(n))", "y ~ offset(z) + offset(log(n))",
  "y ~ poly(x, 2, raw = TRUE)", "y ~ poly(log(n), 2, raw = T)", "y ~ ns(x, 3)",
  "y ~ ifelse(z > 0, x, 0) + pmin(x, 2)", "y ~ as.numeric(z > 0) + as.integer(x)",
  "y ~ interaction(k, f)", "y ~ I(k %in% c(1, 3))", "y ~ f + x %in% f",
  "y ~ cut(x, c(0, 1.5, 2, 4))", "y ~ `x` + I(!(z > 0))", "y ~ sin(2 * pi * x)",
  "y ~ C(factor(k), contr.sum) + C(factor(f), contr.helmert)", "y ~ I(x^-1)",
  "y ~ factor(k, labels = c('u', 'v', 'w'))", "y ~ ifelse(is.na(z), 0, z)"
)
library(splines)
describe <- function(formula) {
  fit <- lm(as.formula(formula), data)
  list(coefficients = unname(coef(fit)), predicted = unname(predict(fit, new)))
}
jsonlite::write_json(
  list(
    data = data, new = new,
    same = sapply(same, describe, simplify = FALSE),
    habits = sapply(habits, describe, simplify = FALSE)
  ),
  "formulas.json", dataframe = "columns", digits = NA
)
