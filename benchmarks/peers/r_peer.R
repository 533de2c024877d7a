# Runs scam and mgcv's scasm on the jobs in a folder. See harness.py for the files.
suppressMessages({library(scam); library(mgcv); library(jsonlite)})

scam_basis <- c(inc = "mpi", dec = "mpd", cvx = "cx", ccv = "cv", inc_cvx = "micx",
                inc_ccv = "micv", dec_cvx = "mdcx", dec_ccv = "mdcv", s = "tp")
scasm_code <- c(inc = "'m+'", dec = "'m-'", cvx = "'c+'", ccv = "'c-'")

term <- function(peer, column, shape) {
  if (shape == "lin") return(column)
  if (peer == "scam" || shape == "s") return(sprintf("s(%s, bs='%s')", column, scam_basis[shape]))
  codes <- paste(scasm_code[strsplit(shape, "_")[[1]]], collapse = ",")
  sprintf("s(%s, bs='sc', xt=c(%s)%s)", column, codes, if (peer == "scasm20") ", k=20" else "")
}

arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
for (folder in arguments[-1]) {
  job <- fromJSON(file.path(folder, "job.json"))
  train <- read.csv(file.path(folder, "train.csv"))
  terms <- mapply(term, peer, names(job$shapes), unlist(job$shapes))
  fitter <- if (peer == "scam") scam else scasm
  result <- tryCatch({
    seconds <- Inf
    for (i in seq_len(job$repeats)) {
      start <- Sys.time()
      model <- suppressWarnings(fitter(reformulate(terms, "y"), family = get(job$family)(), data = train))
      seconds <- min(seconds, as.numeric(Sys.time() - start, units = "secs"))
    }
    list(seconds = seconds, link = as.vector(predict(model, read.csv(file.path(folder, "test.csv")))))
  }, error = function(e) list(error = conditionMessage(e)))
  write_json(result, file.path(folder, paste0(peer, ".json")), auto_unbox = TRUE, digits = 10)
}
