# Prints the seconds that lme4's bootMer takes for each replicate.
# Arguments: a CSV file, the formula, and about how many seconds to spend.

suppressPackageStartupMessages(library(lme4))
arguments <- commandArgs(trailingOnly = TRUE)
frame <- read.csv(arguments[1])

# lme4's performance tips advise against the derivatives, which serve only its warnings.
control <- lmerControl(calc.derivs = FALSE)
first <- system.time(fit <- lmer(as.formula(arguments[2]), frame, control = control))[["elapsed"]]
read <- function(model) c(fixef(model), getME(model, "theta"), sigma(model))
size <- max(2, min(500, round(as.numeric(arguments[3]) / first)))
seconds <- system.time(suppressMessages(bootMer(fit, read, size, seed = 1)))[["elapsed"]]
cat(seconds / size, "\n")
