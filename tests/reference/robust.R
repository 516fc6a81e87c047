# Robust covariances from sandwich and plm, on unbalanced and weighted parts of public panels.
# Run from the project's root: Rscript tests/reference/robust.R > tests/reference/robust.json
suppressMessages({library(sandwich); library(plm)})
data("PetersenCL"); data("Produc")

firms <- subset(PetersenCL, firm <= 40 & (3 * firm + year) %% 7 > 0)
firms$w <- 1 + (firms$firm + 2 * firms$year) %% 3
firms$third <- (firms$firm * firms$year) %% 11
states <- subset(Produc, (as.integer(state) + 2 * year) %% 9 > 0)

cases <- list()
pooled <- lm(y ~ x, firms)
weighted <- lm(y ~ x, firms, weights = w)
dummies <- lm(y ~ x + factor(firm) + factor(year), firms, weights = w)
for (type in c("HC0", "HC1", "HC2", "HC3")) {
  cases[[paste("weighted", type)]] <- vcovHC(weighted, type)
  cases[[paste("dummies", type)]] <- vcovHC(dummies, type)["x", "x"]
}
two_way <- ~ firm + year
cases[["weighted CR0"]] <- vcovCL(weighted, two_way, "HC0", cadjust = FALSE)
cases[["weighted CR1"]] <- vcovCL(weighted, two_way, "HC0")
cases[["dummies CR0"]] <- vcovCL(dummies, two_way, "HC0", cadjust = FALSE)["x", "x"]
cases[["dummies CR1"]] <- vcovCL(dummies, two_way, "HC0")["x", "x"]
cases[["pooled CR2"]] <- vcovCL(pooled, two_way, "HC2")
cases[["pooled CR3"]] <- vcovCL(pooled, two_way, "HC3")
cases[["three-way CR1"]] <- vcovCL(pooled, ~ firm + year + third, "HC0")

formula <- log(gsp) ~ log(emp) + unemp
for (effect in c("individual", "twoways")) {
  within <- plm(formula, states, model = "within", effect = effect)
  cases[[paste("driscoll-kraay", effect)]] <- vcovSCC(within, maxlag = 4)
}
cases[["driscoll-kraay pooled"]] <- vcovSCC(plm(formula, states, model = "pooling"), maxlag = 4)

numbers <- function(values) paste(sprintf("%.12g", values), collapse = ", ")
cat("{\n", paste0('"', names(cases), '": [', sapply(cases, numbers), "]", collapse = ",\n"), "\n}\n", sep = "")
