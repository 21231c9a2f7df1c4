# Usage: Rscript mixed_peers.R FAMILY FORMULA DATA.csv OUT.csv
# Writes lme4's fixed effects, or mgcv's linear predictor, with standard errors and warm CPU seconds.
arguments <- commandArgs(trailingOnly = TRUE)
family <- arguments[1]
formula <- as.formula(arguments[2])
invisible(Sys.setlocale("LC_COLLATE", "C"))  # So that factors have the baselines that Covey gives them.
data <- read.csv(arguments[3], stringsAsFactors = TRUE)
is_smooth <- !grepl("|", arguments[2], fixed = TRUE)
suppressMessages(library(if (is_smooth) "mgcv" else "lme4", character.only = TRUE))
if (!is_smooth) {
  # lme4 cannot nest or cross numbers.
  bars <- suppressWarnings(findbars(formula))
  for (bar in bars) for (name in all.vars(bar[[3]])) data[[name]] <- factor(data[[name]])
}

peer <- if (is_smooth) "gam" else switch(family, gaussian = "lmer", negative_binomial = "glmer.nb", "glmer")
fitted <- function() switch(peer,
  gam = gam(formula, family, data, method = "REML"),
  lmer = lmer(formula, data),
  glmer = glmer(formula, data, family),
  glmer.nb = glmer.nb(formula, data)
)
timed <- function() sum(system.time(fit <<- suppressMessages(suppressWarnings(fitted())))[1:2])

# As in least_seconds of real_tables.py: the first call counts only if it is too slow to repeat.
first <- timed()
repeats <- 3 * (first < 1) + (first < 20)
seconds <- if (repeats) min(replicate(repeats, timed())) else first

if (is_smooth) {
  found <- predict(fit, se.fit = TRUE)
  table <- data.frame(name = seq_len(nrow(data)), estimate = found$fit, se = found$se.fit)
} else {
  errors <- suppressWarnings(sqrt(diag(as.matrix(vcov(fit)))))
  table <- data.frame(name = names(fixef(fit)), estimate = fixef(fit), se = errors)
}
write.csv(cbind(table, peer, seconds), arguments[4], row.names = FALSE)
