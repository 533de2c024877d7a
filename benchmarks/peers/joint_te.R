# mgcv's tensor product and its 95% band, for each table in a folder of benchmarks/joint.py.
suppressMessages(library(mgcv))
for (file in list.files(commandArgs(TRUE)[1], "^(gaussian|poisson|binomial).*csv$", full.names = TRUE)) {
  rows <- read.csv(file)
  names <- setdiff(names(rows), "y")
  train <- rows[!is.na(rows$y), ]
  k <- min(5, floor((nrow(train) - 1)^(1 / length(names))))
  formula <- as.formula(sprintf("y ~ te(%s, k = %d)", paste(names, collapse = ", "), k))
  family <- sub("_.*", "", basename(file))
  fit <- if (length(names) > 2) bam(formula, family, train) else gam(formula, family, train, method = "REML")
  band <- predict(fit, rows[is.na(rows$y), ], se.fit = TRUE)
  write.csv(data.frame(fit = band$fit, se = band$se.fit), paste0(file, ".out"), row.names = FALSE)
}
