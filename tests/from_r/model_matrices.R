# Writes model_matrices.json beside this file: a table, and R's design matrix for each formula,
# on the 36 training rows and on 4 new ones. Run it from this folder with Rscript.
library(splines)
library(jsonlite)

set.seed(1)
n <- 40
d <- data.frame(
  y = round(rnorm(n), 3), a = round(rnorm(n), 2), b = round(rnorm(n), 2),
  t = round(runif(n, 0.5, 4), 2), k = rep_len(c(1:4, 3), n),
  g = rep_len(c("p", "q", "r"), n), h = rep_len(rep(c("u", "v"), c(2, 5)), n), f = runif(n) > 0.5
)
d$a[37:38] <- c(-3.5, 3.5)  # beyond the training range
train <- d[1:36, ]

formulas <- c(
  "1", "a", "a + b", "a + b - 1", "0 + a", "-1 + a + 1", "a - 0", "a - (b + 1)", "a + (b - 1)",
  "a - (b - 1)", "0 + (a + 1)", "(a - 1) * b", "a * b", "a:b", "a * b * t", "a * b - a",
  "(a + b + t)^2", "(a + b + g)^2 - a:b", "(a + b) * g", "(a + b):(g + h)", "g", "0 + g", "g + h",
  "0 + g + h", "g * h", "g:h", "g + g:h", "g / a", "g / h", "a + a:g", "a:g", "0 + a:g",
  "g + a %in% g", "g + h + a %in% (g + h)", "f", "f * a", "a > 0", ".", ". - k", ". + I(a^2)",
  ". + log(t)", ". + a:b", ". + factor(k)", ". + log(t) - t", "factor(k)", "as.factor(k)",
  "factor(k):a", "0 + factor(k)", "factor(g, levels = c('r', 'p', 'q'))", "ordered(k)",
  "ordered(g, levels = c('r', 'p', 'q'))", "relevel(factor(g), ref = 'q')", "poly(a, 1)",
  "poly(a, 3)", "poly(a, 2, raw = TRUE)", "poly(a, degree = 2) * g", "poly(log(t), 2)",
  "ns(a, df = 4)", "ns(a, 3)", "ns(a, knots = c(-0.5, 0.5))", "ns(a, df = 1)",
  "ns(a, knots = 0, Boundary.knots = c(-1, 1))", "0 + ns(a, df = 4, intercept = TRUE)",
  "bs(k, df = 3)", "log(t)", "log(t, 2)", "log(t, base = 10)", "log1p(t) + sqrt(t) + exp(a)",
  "abs(a) + sign(b) + floor(t)", "ceiling(t) + round(a)", "sin(2 * pi * t)", "I(a^2) + I(-a^2 * b)",
  "I(2^-t)", "I(a * 1e-2)", "I(k * 2L)", "I(k %% 2)", "I(t * k %% 3)", "I(-k %% 3)", "I(k %/% 2)",
  "I(g %in% c('p', 'q'))", "I(k %in% 2:3)", "I(!k %in% c(1, 4))", "I(a * k %in% 3)",
  "I(a > 0 & b > 0)", "I(a > 0 | b > 0 & t > 2)", "I(!f)", "I(f == TRUE)", "I((a > 0) + (b > 0))",
  "I((a > 0) - (b > 0))", "I((a > 0) * (b > 0))", "I(f + f)", "I(-f)", "as.numeric(f)",
  "ifelse(a > 0, a, b)", "ifelse(g == 'p', 1, 0)", "ifelse(a > 0, 'up', 'down')",
  "ifelse(is.na(a), 0, a)", "pmax(a, 0)", "pmax(a, b, t - 2)", "pmin(a, b)",
  "relevel(factor(k), ref = '3')", "relevel(factor(g), ref = 2)",
  "factor(k, levels = c('4', '3', '2', '1'))", "splines::ns(a, 2)"
)

matrices <- lapply(setNames(formulas, formulas), function(right) {
  frame <- model.frame(as.formula(paste("y ~", right)), train)
  rules <- terms(frame)
  fresh <- model.frame(rules, d[37:40, ], xlev = .getXlevels(rules, frame))
  whole <- rbind(model.matrix(rules, frame), model.matrix(rules, fresh))
  unname(t(whole))
})
write_json(list(table = as.list(d), matrices = matrices), "model_matrices.json", digits = I(11))
