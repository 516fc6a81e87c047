# Writes family_inference.json: Rscript tests/reference/family_inference.R
suppressMessages({library(lme4); library(glmmTMB); library(emmeans); library(jsonlite)})
out <- list()
herds <- glmmTMB(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, family = binomial)
grid <- emmeans(herds, "period", type = "response")
out$means <- as.data.frame(grid)[, c("prob", "SE")]
out$pairs <- as.data.frame(pairs(grid))[, c("odds.ratio", "SE")]
laplace <- glmer(formula(herds), cbpp, family = binomial, control = glmerControl(tolPwrss = 1e-13))
out$profile <- unname(confint(laplace, method = "profile", quiet = TRUE))
out$ratio <- anova(update(herds, . ~ . - period), herds)$Chisq[2]

ticks <- glmmTMB(TICKS ~ YEAR * cHEIGHT + (1 | BROOD), grouseticks, family = nbinom2)
# A Type II Wald test of cHEIGHT: the part of it that is uncorrelated with the interaction.
b <- fixef(ticks)$cond; v <- vcov(ticks)$cond
wald <- function(j) drop(b[j] %*% solve(v[j, j], b[j]))
out$type_2 <- wald(c(4, 5, 6)) - wald(5:6)
out$theta <- unname(exp(confint(ticks, parm = "disp_", method = "profile")))
write_json(out, "tests/reference/family_inference.json", digits = 8, auto_unbox = TRUE)
