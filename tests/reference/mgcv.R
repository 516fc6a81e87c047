# Chooses ridge penalties by GCV with mgcv and writes mgcv.json.
#
#     Rscript tests/reference/mgcv.R
#
# Needs mgcv, jsonlite, and the packages that publish the data, whose help pages credit its sources.

suppressPackageStartupMessages(library(mgcv))

load_data <- function(dataset) {
  parts <- strsplit(dataset, "/")[[1]]
  get(data(list = parts[2], package = parts[1], envir = environment()))
}
dummies <- function(...) model.matrix(~ 0 + g, list(g = interaction(..., drop = TRUE)))

# Each of the `blocks` has one penalty on its plain sum of squares. `formula` and `options` are what
# hierreg is given.
case <- function(dataset, formula, options, response, flat, blocks, weights = NULL) {
  frame <- load_data(dataset)
  blocks <- eval(substitute(blocks), frame)
  names(blocks) <- paste0("block", seq_along(blocks))
  columns <- c(list(y = frame[[response]], flat = model.matrix(flat, frame)), blocks)
  columns$w <- if (is.null(weights)) rep(1, nrow(frame)) else frame[[weights]]
  setup <- gam(
    reformulate(c("0", "flat", names(blocks)), "y"),
    data = columns, weights = w, fit = FALSE,
    paraPen = lapply(blocks, function(block) list(diag(ncol(block))))
  )
  setup$am <- FALSE # use mgcv's Newton optimiser, which reaches a tighter tolerance than magic()
  fit <- gam(G = setup, method = "GCV.Cp", control = list(newton = list(conv.tol = 1e-9)))
  Filter(Negate(is.null), list(
    dataset = dataset, formula = formula, options = options, weights = weights,
    lambdas = I(unname(fit$sp)), gcv = unname(fit$gcv.ubre), edf = sum(fit$edf), scale = fit$sig2,
    flat_params = I(unname(coef(fit)[seq_len(ncol(columns$flat))]))
  ))
}

diagonal <- list(structure = "diagonal")
cases <- list(
  no_groups = case(
    "datasets/mtcars", "mpg ~ wt + qsec + drat + carb", list(lambda_beta = "auto"),
    "mpg", ~1, list(cbind(wt, qsec, drat, carb))
  ),
  diagonal = case(
    "lme4/sleepstudy", "Reaction ~ Days | Subject", diagonal,
    "Reaction", ~Days, list(dummies(Subject), dummies(Subject) * Days)
  ),
  scalar_with_beta = case(
    "lme4/sleepstudy", "Reaction ~ Days | Subject", list(lambda_beta = "auto", structure = "scalar"),
    "Reaction", ~1, list(cbind(Days), cbind(dummies(Subject), dummies(Subject) * Days))
  ),
  weighted = case(
    "plm/Cigar", "sales ~ price + (1 | state)", diagonal,
    "sales", ~price, list(dummies(state)), "pop"
  ),
  nested = case(
    "nlme/Oats", "Q('yield') ~ nitro + (1 | Block/Variety)", diagonal,
    "yield", ~nitro, list(dummies(Block), dummies(Block, Variety))
  ),
  crossed = case(
    "lme4/Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)", diagonal,
    "diameter", ~1, list(dummies(plate), dummies(sample))
  )
)

script <- sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))
jsonlite::write_json(
  cases, file.path(dirname(script), "mgcv.json"),
  auto_unbox = TRUE, digits = 12, pretty = TRUE
)
