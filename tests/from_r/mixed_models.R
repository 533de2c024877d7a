# Writes mixed_models.json: lme4's and mgcv's fits of all-linear mixed models, with their tables.
# Run from this folder: Rscript mixed_models.R
suppressMessages({
  library(lme4)
  library(mgcv)
})

set.seed(1)
n <- 240
made <- data.frame(g = sample(40, n, TRUE, (1:40)^1.5), h = sample(7, n, TRUE), x = round(rnorm(n), 3))
made$z <- round(rnorm(40), 3)[made$g]
made$w <- sample(3, n, TRUE)
made$o <- round(runif(n), 3)
made$f <- letters[made$g %% 3 + 1]
made$id <- seq_len(n)
eta <- with(made, 0.5 * x + 0.3 * z + rnorm(40, 0, 0.8)[g] + rnorm(7, 0, 0.5)[h])
made$y <- round(eta + rnorm(40, 0, 0.5)[made$g] * made$x + rnorm(n) / sqrt(made$w), 3)
made$flat <- round(made$x + resid(lm(rnorm(n) ~ factor(made$h))), 3)
made$count <- rpois(n, exp(eta + made$o))
made$event <- rbinom(n, 1, plogis(eta))
made$size <- round(rgamma(n, 4, 4 / exp(eta)), 4)
made$burst <- rnbinom(n, size = 3, mu = exp(eta + 1.5))
few <- data.frame(g = rep(1:300, each = 3), x = round(rnorm(900), 2))
own <- rnorm(300)[few$g]
few$count <- rpois(900, exp(-2 + 0.5 * few$x + own))
few$event <- rbinom(900, 1, plogis(-2 + few$x + 2 * own))
tables <- list(made = made, few = few, sleepstudy = sleepstudy, Penicillin = Penicillin, Pastes = Pastes, cbpp = cbpp)

json <- function(x) {
  if (is.list(x)) {
    paste0("{", paste0('"', names(x), '": ', sapply(x, json), collapse = ",\n"), "}")
  } else if (is.numeric(x)) {
    paste0("[", paste(signif(x, 8), collapse = ","), "]")
  } else {
    paste0("[", paste0('"', x, '"', collapse = ","), "]")
  }
}

tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10), check.conv.singular = "ignore")
of_lme4 <- function(table, formula, family = "gaussian", weighted = FALSE, crossed = FALSE) {
  d <- tables[[table]]
  d$.w <- if (weighted) d$w else 1
  m <- if (family == "gaussian") {
    lmer(as.formula(formula), d, weights = .w, control = tight)
  } else {
    glmer(as.formula(formula), d, family, nAGQ = if (crossed) 1 else 25)
  }
  spreads <- as.data.frame(VarCorr(m))
  list(
    table = table, formula = formula, family = family, weighted = as.numeric(weighted),
    sd = sort(spreads$sdcor[spreads$grp != "Residual"]), sigma = sigma(m), beta = fixef(m),
    vcov = c(as.matrix(vcov(m))), link = predict(m), names = names(fixef(m))
  )
}

of_mgcv <- function(formula, theirs, family, given) {
  d <- transform(made, g = factor(g), h = factor(h), id = factor(id))
  m <- gam(as.formula(theirs), given, d, method = "REML", control = list(epsilon = 1e-10))
  list(
    table = "made", formula = formula, family = family, sd = sort(sqrt(m$sig2 / m$sp * sapply(m$smooth, `[[`, "S.scale"))),
    theta = if (family == "negative_binomial") m$family$getTheta(TRUE) else 0
  )
}

fits <- list(
  lmer = list(
    intercept = of_lme4("sleepstudy", "Reaction ~ Days + (1 | Subject)"),
    slope = of_lme4("sleepstudy", "Reaction ~ Days + (Days || Subject)"),
    crossed = of_lme4("Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
    nested = of_lme4("Pastes", "strength ~ 1 + (1 | batch/cask)"),
    unbalanced = of_lme4("made", "y ~ x + z + offset(o) + (1 | g) + (0 + x | g) + (1 | h)", weighted = TRUE),
    zero = of_lme4("made", "flat ~ x + (1 | h)")
  ),
  glmer = list(
    herds = of_lme4("cbpp", "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)", "binomial"),
    counts = of_lme4("made", "count ~ x + offset(o) + (1 | g)", "poisson"),
    events = of_lme4("made", "event ~ x + (1 | g)", "binomial"),
    crossed = of_lme4("made", "count ~ x + offset(o) + (1 | g) + (1 | h)", "poisson", crossed = TRUE),
    few_counts = of_lme4("few", "count ~ x + (1 | g)", "poisson"),
    few_events = of_lme4("few", "event ~ x + (1 | g)", "binomial")
  ),
  mgcv = list(
    sizes = of_mgcv("size ~ x + (1 | g) + (1 | h)", "size ~ x + s(g, bs='re') + s(h, bs='re')", "gamma", Gamma("log")),
    bursts = of_mgcv("burst ~ x + (1 | g) + (1 | h)", "burst ~ x + s(g, bs='re') + s(h, bs='re')", "negative_binomial", nb())
  )
)
versions <- paste("lme4", packageVersion("lme4"), "mgcv", packageVersion("mgcv"))
writeLines(json(c(fits, list(tables = lapply(tables, as.list), versions = versions))), "mixed_models.json")
