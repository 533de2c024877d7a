# Writes smooth_fits.json beside this file: mgcv's fits of models that shapegam also fits.
# Run it from this folder with Rscript.
library(mgcv)
library(jsonlite)

set.seed(1)
n <- 120
d <- data.frame(
  a = round(runif(n, -2, 3), 3), b = round(rexp(n), 3), z = round(rnorm(n), 3),
  w = sample(1:4, n, replace = TRUE)
)
eta <- sin(1.5 * d$a) + sqrt(d$b) + 0.3 * d$z - 0.7
d$gaussian <- round(rnorm(n, eta, 0.4), 3)
d$binomial <- rbinom(n, 1, plogis(1.5 * eta))
d$poisson <- rpois(n, 2 * exp(eta))

# Uneven knots, so that the spacing in the penalty matters.
inner <- list(a = c(-1.5, -0.8, -0.5, 0.4, 1, 2.2), b = c(0.2, 0.5, 1.2, 2))
knots <- lapply(c(a = "a", b = "b"), function(x) c(min(d[[x]]), inner[[x]], max(d[[x]])))

# A coefficient is the curve's value at a knot. The first is held at 0, beside an intercept.
hats <- function(x) {
  at <- knots[[x]]
  sapply(seq_along(at), function(j) approx(at, seq_along(at) == j, d[[x]])$y)[, -1]
}
gaps <- function(x) diff(knots[[x]]) / diff(range(knots[[x]]))
slopes <- function(x) (diff(diag(length(knots[[x]]))) / gaps(x))[, -1]
roughness <- function(x) {
  spacing <- (head(gaps(x), -1) + tail(gaps(x), -1)) / 2
  crossprod(diff(slopes(x)) / sqrt(spacing))
}
A <- hats("a")
B <- hats("b")

# shapegam minimises deviance / (2n) + sp / 2 * roughness, where n is the sum of the weights,
# and mgcv deviance + sp * roughness. So mgcv's sp is n times as large.
penalised <- function(family, sp, weighted) {
  prior <- if (weighted) d$w else rep(1, n)
  y <- d[[family]]
  z <- d$z
  fit <- gam(
    y ~ z + A + B, family = family, weights = prior, control = gam.control(epsilon = 1e-12),
    paraPen = list(
      A = list(roughness("a"), sp = sum(prior) * sp[1]),
      B = list(roughness("b"), sp = sum(prior) * sp[2])
    )
  )
  of <- function(block) sum(fit$edf[startsWith(names(coef(fit)), block)])
  list(
    family = family, sp = sp, weighted = weighted, fitted = unname(fitted(fit)),
    deviance = deviance(fit), edf = sum(fit$edf), term_edf = c(of("A"), of("B")),
    z = coef(fit)[["z"]], z_error = sqrt(vcov(fit)["z", "z"])
  )
}
fixed <- list()
for (family in c("gaussian", "binomial", "poisson")) {
  fixed <- c(fixed, list(
    penalised(family, c(1e-5, 1e-3), FALSE), penalised(family, c(2e-4, 1e-6), TRUE)
  ))
}

# The same penalties under constraints that bind: increasing in a, and concave in b.
constrained <- function(sp) {
  X <- cbind(1, d$z, A, B)
  rising <- slopes("a")
  bending <- -diff(slopes("b"))
  limits <- rbind(
    cbind(0, 0, rising, matrix(0, nrow(rising), ncol(B))),
    cbind(0, 0, matrix(0, nrow(bending), ncol(A)), bending)
  )
  inside <- c(0, 0, knots$a[-1] - knots$a[1], sqrt(knots$b[-1] - knots$b[1]))
  beta <- pcls(list(
    y = d$gaussian, w = rep(1, n), X = X, C = matrix(0, 0, 0), p = inside,
    S = list(roughness("a"), roughness("b")), off = c(2, 2 + ncol(A)), sp = n * sp,
    Ain = limits, bin = rep(0, nrow(limits))
  ))
  stopifnot(any(limits %*% beta < 1e-10))
  list(sp = sp, fitted = drop(X %*% beta))
}

# mgcv's default smooths by REML, on the link scale, at every third complete row.
reml <- function(name, formula, family) {
  table <- read.csv(file.path("../../shapegam/datasets/tables", paste0(name, ".csv")))
  rows <- seq_len(nrow(table))
  if (name == "pima") rows <- which(table$glucose > 0 & table$bmi > 0)  # 0 means missing
  in_r <- if (family == "gamma") Gamma("log") else family
  fit <- gam(as.formula(formula), in_r, table[rows, ], method = "REML")
  rows <- rows[seq(1, length(rows), 3)]
  link <- predict(fit, table[rows, ], se.fit = TRUE)
  list(
    formula = formula, family = family, nobs = nobs(fit), edf = sum(fit$edf), rows = rows - 1,
    link = signif(as.vector(link$fit), 6), error = signif(as.vector(link$se.fit), 4)
  )
}
defaults <- list(
  pima = reml("pima", "test ~ s(glucose) + s(bmi) + s(age)", "binomial"),
  bodyfat = reml("bodyfat", "bodyfat ~ s(abdomen) + s(wrist) + s(age)", "gaussian"),
  abalone = reml("abalone", "rings ~ s(weight_shell) + s(weight_shucked) + sex", "gamma")
)

write_json(
  list(
    mgcv = format(packageVersion("mgcv")), table = as.list(d), knots = inner, fixed = fixed,
    constrained = constrained(c(1e-5, 1e-6)), defaults = defaults
  ),
  "smooth_fits.json", digits = I(11), auto_unbox = TRUE
)
