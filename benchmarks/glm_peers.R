# Usage: Rscript glm_peers.R PACKAGE FAMILY DATA.csv OUT
# Writes CPU seconds, the number of coefficients and the draws as doubles; nothing if PACKAGE is absent.
arguments <- commandArgs(trailingOnly = TRUE)
package <- arguments[1]
family <- arguments[2]
if (!requireNamespace(package, quietly = TRUE)) quit()
suppressMessages(library(package, character.only = TRUE))
data <- read.csv(arguments[3])
width <- ncol(model.matrix(y ~ ., data))

time <- system.time(draws <- as.matrix(
  if (package == "rstanarm") {
    stan_glm(y ~ ., family, data, prior = normal(0, 10), prior_intercept = normal(0, 10), QR = TRUE,
             chains = 1, warmup = 500, iter = 4500, mean_PPD = FALSE, refresh = 0, seed = 1)
  } else {
    sampler <- if (family == "binomial") MCMClogit else MCMCpoisson
    sampler(y ~ ., data, burnin = 1000, mcmc = 40000, tune = 2.38 / sqrt(width), B0 = 0.01, seed = 1)
  }
))
writeBin(c(time[["user.self"]] + time[["sys.self"]], width, t(draws)), arguments[4])
