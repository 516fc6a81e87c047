# Times one R fit for noise_structures.py, and prints its CPU seconds and log-likelihood.
#
#     Rscript noise_structures.R PEER DATA.csv NOISE FIXED [VARYING]

args <- commandArgs(TRUE)
peer <- args[1]
data <- read.csv(args[2])
data$g <- factor(data$g)
data$visit <- factor(data$t)
fixed <- as.formula(args[4])
suppressPackageStartupMessages(library(peer, character.only = TRUE))
plus <- function(terms) update(fixed, paste(". ~ . +", terms))

fit <- switch(paste(peer, args[3]),
  "nlme ar1" = function() {
    varying <- as.formula(paste("~", args[5], "| g"))
    lme(fixed, data, varying, corAR1(form = ~ t | g), control = lmeControl(returnObject = TRUE))
  },
  "glmmTMB ar1" = function() {
    terms <- sprintf("(%s | g) + ar1(0 + visit | g)", args[5])
    glmmTMB(plus(terms), data, dispformula = ~0, REML = TRUE)
  },
  "nlme unstructured" = function() {
    gls(fixed, data, corSymm(form = ~ t | g), varIdent(form = ~ 1 | visit))
  },
  "glmmTMB unstructured" = function() {
    glmmTMB(plus("us(0 + visit | g)"), data, dispformula = ~0, REML = TRUE)
  },
  "mmrm unstructured" = function() mmrm(plus("us(visit | g)"), data)
)

times <- c()
while (sum(times) < 2 && length(times) < 5) {
  start <- proc.time()
  model <- suppressWarnings(fit())
  vcov(model)
  times <- c(times, sum((proc.time() - start)[1:2]))
}
cat(min(times), format(as.numeric(logLik(model)), digits = 12))
