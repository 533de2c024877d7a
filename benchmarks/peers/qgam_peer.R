# Runs qgam on the jobs in some folders, whose family lists the levels. See harness.py for the files.
suppressMessages({library(qgam); library(jsonlite)})

for (folder in commandArgs(trailingOnly = TRUE)) {
  job <- fromJSON(file.path(folder, "job.json"))
  train <- read.csv(file.path(folder, "train.csv"), stringsAsFactors = TRUE)
  test <- read.csv(file.path(folder, "test.csv"))
  term <- function(column, shape) {
    if (shape == "lin") column else sprintf("s(%s, k=%d)", column, min(10, length(unique(train[[column]]))))
  }
  formula <- reformulate(mapply(term, names(job$shapes), unlist(job$shapes)), "y")
  result <- tryCatch({
    start <- proc.time()
    model <- suppressWarnings(mqgam(formula, train, qu = job$family, control = list(progress = FALSE)))
    spent <- proc.time() - start
    link <- lapply(job$family, function(level) as.vector(qdo(model, level, predict, newdata = test)))
    list(seconds = spent[["elapsed"]], cpu = spent[["user.self"]] + spent[["sys.self"]], link = link)
  }, error = function(e) list(error = conditionMessage(e)))
  write_json(result, file.path(folder, "qgam.json"), auto_unbox = TRUE, digits = 10)
}
