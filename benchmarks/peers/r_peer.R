# Runs scam, and mgcv's scasm, gam and bam, on the jobs in a folder. See harness.py for the files.
suppressMessages({library(scam); library(mgcv); library(jsonlite)})

scam_basis <- c(inc = "mpi", dec = "mpd", cvx = "cx", ccv = "cv", inc_cvx = "micx",
                inc_ccv = "micv", dec_cvx = "mdcx", dec_ccv = "mdcv", s = "tp")
scasm_code <- c(inc = "'m+'", dec = "'m-'", cvx = "'c+'", ccv = "'c-'")

# REML, and a free dispersion for counts, as a careful user of mgcv would ask for.
ordinary_gam <- function(formula, family, data) {
  if (family$family == "poisson") family <- quasipoisson()
  gam(formula, family = family, data = data, method = "REML")
}

# Its factors are random effects, which is mgcv's fast way with many levels.
discrete_bam <- function(formula, family, data) bam(formula, family, data, discrete = TRUE)

term <- function(peer, column, shape, distinct) {
  if (startsWith(peer, "bam")) return(sprintf("s(%s, bs='%s')", column, if (shape == "lin") "re" else "cr"))
  if (shape == "lin") return(column)
  if (peer == "mgcv") return(sprintf("s(%s, k=%d)", column, min(10, distinct)))
  if (peer == "scam" || shape == "s") return(sprintf("s(%s, bs='%s')", column, scam_basis[shape]))
  codes <- paste(scasm_code[strsplit(shape, "_")[[1]]], collapse = ",")
  sprintf("s(%s, bs='sc', xt=c(%s)%s)", column, codes, if (peer == "scasm20") ", k=20" else "")
}

arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
for (folder in arguments[-1]) {
  job <- fromJSON(file.path(folder, "job.json"))
  train <- read.csv(file.path(folder, "train.csv"), stringsAsFactors = TRUE)
  distinct <- sapply(train[names(job$shapes)], function(x) length(unique(x)))
  terms <- mapply(term, peer, names(job$shapes), unlist(job$shapes), distinct)
  terms <- switch(peer, mgcv_te = "te(x, z)", scam_te = "s(x, z, bs='tedmi')", terms)
  fitter <- switch(sub("_.*", "", peer), scam = scam, mgcv = ordinary_gam, bam = discrete_bam, scasm)
  result <- tryCatch({
    seconds <- Inf
    for (i in seq_len(job$repeats)) {
      start <- Sys.time()
      model <- suppressWarnings(fitter(reformulate(terms, "y"), family = get(job$family)(), data = train))
      if (peer == "bam_summary") summary(model)
      seconds <- min(seconds, as.numeric(Sys.time() - start, units = "secs"))
    }
    found <- predict(model, read.csv(file.path(folder, "test.csv")), se.fit = TRUE)
    list(seconds = seconds, link = as.vector(found$fit), error_of_link = as.vector(found$se.fit))
  }, error = function(e) list(error = conditionMessage(e)))
  write_json(result, file.path(folder, paste0(peer, ".json")), auto_unbox = TRUE, digits = 10)
}
