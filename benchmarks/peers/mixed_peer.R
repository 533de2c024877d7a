# Times one mixed model on a table from benchmarks/mixed.py. Prints seconds, and writes the fit.
# Usage: Rscript mixed_peer.R lmer|bam table.csv
suppressMessages({
  library(lme4)
  library(mgcv)
  library(splines)
})
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[2])
d$g <- factor(d$g)
fit <- switch(arguments[1],
  lmer = function() lmer(y ~ ns(x0, 9) + ns(x1, 9) + ns(x2, 9) + ns(x3, 9) + (1 | g), d),
  bam = function() bam(y ~ s(x0) + s(x1) + s(x2) + s(x3) + s(g, bs = "re"), data = d, discrete = TRUE)
)
seconds <- Inf
for (run in seq_len(if (arguments[1] == "lmer") 3 else 1)) {
  seconds <- min(seconds, system.time(model <- fit())[["elapsed"]])
}
writeLines(format(fitted(model), digits = 8), paste0(arguments[2], ".fit"))
cat(seconds)
