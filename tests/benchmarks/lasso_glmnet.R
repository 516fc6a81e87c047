# Fits a lasso path with glmnet on the sparse stacked design that lasso_path.py wrote.
# Arguments: the folder, the number of unpenalised leading columns, and the convergence threshold.
# Writes the intercept and coefficients at each penalty, and prints the seconds that glmnet took.

suppressPackageStartupMessages({
  library(Matrix)
  library(glmnet)
})
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name, type) {
  path <- file.path(arguments[1], name)
  readBin(path, type, file.size(path) / if (type == "integer") 4 else 8)
}
y <- read("y", "double")
starts <- read("indptr", "integer")
x <- new("dgCMatrix",
  i = read("indices", "integer"), p = starts, x = read("data", "double"),
  Dim = c(length(y), length(starts) - 1L)
)
factors <- rep(1, ncol(x))
factors[seq_len(as.integer(arguments[2]))] <- 0
# glmnet halves the mean squared error, and rescales the penalty factors to a mean of 1.
lambdas <- read("lambdas", "double") / (2 * length(y)) * mean(factors)

start <- Sys.time()
fit <- glmnet(x, y,
  lambda = lambdas, penalty.factor = factors, standardize = FALSE,
  thresh = as.numeric(arguments[3]), maxit = 1e8
)
cat(as.numeric(Sys.time() - start, units = "secs"), "\n")
writeBin(as.vector(as.matrix(coef(fit))), file.path(arguments[1], "coefficients"))
