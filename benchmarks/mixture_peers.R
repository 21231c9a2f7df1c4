# Usage: Rscript mixture_peers.R FAMILY ITERATIONS DATA.csv OUT
# Writes CPU seconds, the number of parameters and four chains' draws; nothing if bkmr is absent.
arguments <- commandArgs(trailingOnly = TRUE)
if (!requireNamespace("bkmr", quietly = TRUE)) quit()
is_probit <- arguments[1] == "binomial"
iterations <- as.integer(arguments[2])
data <- read.csv(arguments[3])

one_chain <- function(seed) {
  set.seed(seed)
  # Its own start of r = 1 is a trap with many exposures, and probit needs est.h at this size.
  fit <- bkmr::kmbayes(
    data$y, as.matrix(data[2:19]), cbind(1, as.matrix(data[-(1:19)])), iter = iterations,
    family = arguments[1], varsel = TRUE, verbose = FALSE, est.h = is_probit,
    starting.values = list(r = 0.02, lambda = 1),
    control.params = list(lambda.jump = 3, r.jump2 = 0.03)
  )
  draws <- cbind(fit$beta, fit$lambda, fit$r, if (!is_probit) fit$sigsq.eps)
  draws[-seq_len(iterations / 5), ]
}

time <- system.time(draws <- do.call(rbind, lapply(1:4, one_chain)))
writeBin(c(time[["user.self"]] + time[["sys.self"]], ncol(draws), t(draws)), arguments[4])
