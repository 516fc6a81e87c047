# Fits one workload with lme4, on the commands that measure.py sends.
# Arguments: the folder of columns, the formula, TRUE for REML, and perhaps the weights' column.

suppressPackageStartupMessages({
  library(lme4)
  library(splines)
})
arguments <- commandArgs(trailingOnly = TRUE)

read_column <- function(path) {
  switch(tools::file_ext(path),
    txt = readLines(path),
    int32 = readBin(path, "integer", file.size(path) / 4),
    float64 = readBin(path, "double", file.size(path) / 8)
  )
}
paths <- list.files(arguments[1], full.names = TRUE)
frame <- list2DF(setNames(lapply(paths, read_column), tools::file_path_sans_ext(basename(paths))))
row_weights <- if (length(arguments) > 3) frame[[arguments[4]]]

# lme4's performance tips advise against the derivatives, which serve only its warnings.
control <- lmerControl(calc.derivs = FALSE, check.nobs.vs.nRE = "ignore")
invisible(vcov(lmer(Reaction ~ Days + (1 | Subject), sleepstudy, control = control)))
invisible(gc())

reply <- function(value) {
  cat(format(value, digits = 17), "\n", sep = "")
  flush(stdout())
}
commands <- file("stdin", "r")
reply("ready")
while (length(command <- readLines(commands, 1))) {
  if (command == "llf") {
    reply(as.numeric(logLik(fit)))
    next
  }
  start <- Sys.time()
  fit <- lmer(
    as.formula(arguments[2]), frame,
    REML = as.logical(arguments[3]), weights = row_weights, control = control
  )
  estimates <- list(fixef(fit), sqrt(Matrix::diag(vcov(fit, correlation = FALSE))))
  reply(as.numeric(Sys.time() - start, units = "secs"))
}
