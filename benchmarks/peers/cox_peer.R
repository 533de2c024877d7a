# Fits mgcv's cox.ph to each table of a folder: train_1.csv, ... Its columns x0, x1, ... are smooths.
suppressMessages(library(mgcv))
folder <- commandArgs(trailingOnly = TRUE)[1]
for (file in list.files(folder, "^train_", full.names = TRUE)) {
  train <- read.csv(file)
  smooths <- sprintf("s(%s, bs='%s')", grep("^x", names(train), value = TRUE), "cr")
  seconds <- system.time({
    model <- gam(reformulate(smooths, "time"), cox.ph(), train, weights = died)
  })[["elapsed"]]
  link <- predict(model, read.csv(sub("train_", "test_", file)))
  write.csv(data.frame(link, seconds), sub("train_", "found_", file), row.names = FALSE)
}
