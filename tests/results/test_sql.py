"""`to_sql` against `predict`, in real SQLite and DuckDB."""

import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlglot
from statsmodels.genmod import families
from statsmodels.genmod.families import links

import shapegam as sg
from shapegam.formula.vocabulary import METHODS, NUMPY_FUNCTIONS
from shapegam.results.sql import functions
from shapegam.terms import TERMS, Effect, Term

pytestmark = pytest.mark.filterwarnings(
    "ignore::shapegam.ShapeGAMWarning", "ignore:the 'timedelta' type", "ignore:Series.dt.dayof"
)
ENGINES = "sqlite", "duckdb"
DUCKDB = duckdb.connect(config={"threads": 1})


def run(dialect, sql, data):
    query = f"SELECT {sql} FROM t ORDER BY row_id"
    data = data.assign(row_id=range(len(data)))
    if dialect == "duckdb":
        DUCKDB.register("t", data)
        return [row[0] for row in DUCKDB.execute(query).fetchall()]
    with closing(sqlite3.connect(":memory:")) as connection:
        data.to_sql("t", connection, index=False)
        return [row[0] for row in connection.execute(query)]


def expected(model, data, kind="response", outcome=None):
    """What `predict` gives, and NaN in each row that it refuses."""
    try:
        with np.errstate(all="ignore"):
            found = model.predict(data, kind)
    except sg.InputError:
        halves = data[: len(data) // 2], data[len(data) // 2 :]
        parts = (
            [[np.nan]] if len(data) == 1 else (expected(model, h, kind, outcome) for h in halves)
        )
        return [value for part in parts for value in part]
    return (found if outcome is None else found[outcome]).tolist()


def check(model, data, kind="response", outcome=None, engines=ENGINES):
    """Returns which rows are NULL."""
    wanted = expected(model, data, kind, outcome)
    assert pd.notna(wanted).any()
    for dialect in engines:
        unit = "us" if dialect == "sqlite" else None
        found = run(dialect, model.to_sql(dialect, kind, outcome=outcome, duration_unit=unit), data)
        said = f"{model.formula} in {dialect}"
        assert [value is None for value in found] == pd.isna(wanted).tolist(), said
        if kind == "class":
            assert found == [None if pd.isna(value) else value for value in wanted], said
        else:
            np.testing.assert_allclose(np.array(found, float), wanted, 1e-9, 1e-9, err_msg=said)
    return pd.isna(wanted)


def rows(seed, n=160, spread=1.0, gaps=0.0):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(-spread, spread, (2, n))
    start = pd.Timestamp("1968-06-01").as_unit("us")
    data = pd.DataFrame({"a": a, "b": b, "r": rng.integers(-30, 31, n) / 10})
    data["t"], data["k"] = rng.uniform(0.5, 2, n), rng.integers(0, 6, n)
    data["g"], data["h"] = rng.choice(list("pqr"), n), rng.choice(["u", "v"], n)
    data["o"] = pd.Categorical.from_codes(rng.integers(0, 4, n), ["S", "M", "L", "XL"], True)
    data["flag"] = rng.random(n) < 0.4
    data["day"] = start + pd.to_timedelta(rng.integers(0, 1e14 * spread, n), "us").as_unit("us")
    data["wait"] = pd.to_timedelta(rng.integers(-1e11, 1e12, n), "us").as_unit("us")
    data["end"] = data["day"] + data["wait"]
    eta = a**2 + np.tanh(2 * b) + 0.3 * data["r"] + 0.2 * data["o"].cat.codes
    eta += (data["day"] - start).dt.days / 1000 + data["wait"].dt.days / 10 + (data["g"] == "q") - 2
    if gaps:
        data = data.astype({"flag": "boolean", "k": "Int64"}).mask(rng.random(data.shape) < gaps)
    data["y"], data["hit"] = rng.normal(eta, 0.3), rng.random(n) < 1 / (1 + np.exp(-eta))
    data["count"], data["size"] = rng.poisson(np.exp(eta / 2)), rng.gamma(20, np.exp(eta / 8) / 20)
    data["kind"] = np.array(list("ABC"))[(np.c_[eta, b, 0 * b] + rng.gumbel(size=(n, 3))).argmax(1)]
    return data


TRAIN, HOLED, NEW = rows(0), rows(1, gaps=0.05), rows(2, 60, spread=1.5, gaps=0.06)
BOTH = pd.concat([NEW, TRAIN[:60]])
TERM_LIST = """cvx(a); inc(b, smooth=False); cvx(a, smooth=False); s(a, extrapolate="flat");
    inc(b, extrapolate="raise"); inc(b, smooth=False, extrapolate="flat"); inc(o); inc(flag);
    inc(g, levels=["p", "r", "q"]); cvx(a, by=g); inc(b, by=t); inc(b, by=flag); inc(day);
    inc(wait); inc(b, by=h, extrapolate="raise"); inc(day, smooth=False);
    inc(log(t), smooth=False); auto(r); inc(k, smooth=False); g; g*h; g/r; o:r; flag:t; r:t;
    C(k); C(g, Sum); C(g, Helmert):h; C(k, Poly); C(o, Diff)*r; relevel(g, "r"); day; wait;
    offset(log(t)); poly(r, 3); ns(r, 3):h; ns(r, df=2):poly(t, 2); bs(r, df=5);
    ifelse(r > 0, t, k); scale(t); is.na(t); te(cvx(a), inc(b)); te(day, o, by=h);
    s(a, b, extrapolate="flat"); te(a, b, by=t)"""
TERM_LIST = [term.strip() for term in TERM_LIST.split(";")]


@pytest.mark.parametrize("term", TERM_LIST)
def test_each_kind_of_term(term):
    check(sg.fit(f"y ~ {term}", TRAIN), BOTH)
    check(sg.fit(f"y ~ {term}", HOLED, missing="level"), pd.concat([NEW, HOLED[:60]]))


EXPRESSIONS = """I(k / 4 - -r * (a - b) / (t * 2)); I(k %/% 2 + r %% 0.1 - r // -0.7);
    I(-r^2 + t^-a); I((a > 0) + (b > 0) - (r == 0.3)); I(!(r >= 0.3) | g != "p" & flag);
    I(~flag); I(o > "M"); I(k %in% c(1, 4)); I(g %in% c("p", "other")); I(k %in% 2:3);
    ifelse(r < 0, NA, r); as.numeric(o); ifelse(r > 0, "up", ifelse(r < -1, g, "down"));
    ifelse(k > 0, log(k), a); pmin(t / k, 2, a + 2); pmax(log(k), -1); log(t, 3);
    floor(log10(10^k)); log2(t); r.clip(-1, upper=t); np.clip(r, -1, 1); a.fillna(b);
    g.fillna("p"); r.where(r != 0.5); r.mask(r > 2, 2); np.where(flag, a, b); a.notna();
    r.between(0.1, 1.2, inclusive="left"); round(r * 5); r.round(-1).isin([0]).astype(int):a;
    round(a, 1); r.astype(int); g.map({"p": 1, "q": 2.5}); I(a - a.mean()); center(log(t));
    C(k > 2); standardize(a, ddof=1); poly(t, 2, raw=True); poly(a + 1e4, 8);
    cr(a, df=4, constraints="center"); cc(a, df=4); bs(r, df=4, degree=1);
    bs(r, knots=[0.3], degree=0); day.dt.year; C(day.dt.month);
    I(day.dt.day + day.dt.dayofyear / 7); I(day.dt.hour * day.dt.quarter); C(day.dt.dayofweek);
    I(day > "1969-12-31"); I(end - day); I((day - day.min()).dt.days); wait.dt.total_seconds();
    I(wait / wait.max()); np.nan_to_num(a); np.isfinite(a); np.fmax(a, b); np.fmin(a, b);
    np.heaviside(r, 0.3); np.hypot(a, b); np.logaddexp(a, b); np.arctan2(a, b);
    np.arccosh(t + 1)"""
EXPRESSIONS = [each.strip() for each in EXPRESSIONS.split(";")]
ONE_ARGUMENT = """abs arccos arcsin arcsinh arctan arctanh cbrt ceil cos cosh exp exp2 expm1 floor
    log1p reciprocal rint sign sin sinh square tan tanh trunc"""
EXPRESSIONS += [f"np.{name}(0.6 * a):np.{name}(t / 3)" for name in ONE_ARGUMENT.split()]


@pytest.mark.parametrize("first", range(0, len(EXPRESSIONS), 3))
def test_expressions(first):
    model = sg.fit("y ~ " + " + ".join(EXPRESSIONS[first : first + 3]), HOLED, missing="level")
    check(model, pd.concat([NEW, HOLED[:60]]))


def test_all_that_a_saved_formula_may_call_has_a_translation():
    known = {*functions.FUNCTIONS, *functions.DERIVED, *functions.SYNONYMS}
    assert (NUMPY_FUNCTIONS | METHODS) - known == {"e", "inf", "nan", "pi"}


@pytest.mark.parametrize("seed", range(24))
def test_random_models(seed):
    rng = np.random.default_rng([14, seed])
    responses = {"gaussian": "y", "binomial": "hit", "poisson": "count", "multinomial": "kind"}
    responses |= {"gamma": "size", "tweedie": "count", "negative_binomial": "count"}
    family, data = list(responses)[seed % 7], rows(seed + 10, gaps=rng.choice([0, 0.04]))
    options = {"family": family, "missing": str(rng.choice(["drop", "level"]))}
    for _ in range(20):
        terms = [*rng.choice(TERM_LIST, rng.integers(1, 4), replace=False), rng.choice(EXPRESSIONS)]
        formula = f"{responses[family]} ~ {' + '.join(terms)}{rng.choice(['', '', ' - 1'])}"
        try:
            model = sg.fit(formula, data, **options)
            break
        except sg.InputError:  # such as one variable twice
            continue
    new = pd.concat([rows(seed + 100, 20, spread=1.3, gaps=0.05), data[:40]])
    for kind in ("response", "link"):
        check(model, new, kind, "B" if family == "multinomial" else None)
    if family in ("binomial", "multinomial"):
        check(model, new, "class")


LINKED = [("hit", families.Binomial(link())) for link in (links.Probit, links.Cauchy, links.LogLog)]
LINKED += [("hit", families.Binomial(links.CLogLog())), ("size", families.Gaussian(links.Log()))]
LINKED += [
    ("size", families.Gamma(link, check_link=False))
    for link in (links.InversePower(), links.Sqrt(), links.Power(0.3))
]
LINKED += [
    ("size", families.InverseGaussian()),
    ("hit", families.Binomial(links.LogC(), check_link=False)),
]
LINKED += [("count", families.NegativeBinomial(links.NegativeBinomial(0.5), alpha=0.5))]
LINKED += [("hit", "binomial"), ("count", "poisson")]


@pytest.mark.parametrize(("response", "family"), LINKED)
def test_links_near_and_far(response, family):
    model = sg.fit(f"{response} ~ a", TRAIN, family=family)
    far = np.geomspace(0.01, 300, 60)
    check(model, pd.DataFrame({"a": [*far, *-far, np.nan]}))


@pytest.mark.parametrize("dialect", ENGINES)
def test_the_probit_keeps_its_digits_in_the_tail(dialect):
    model = sg.fit("hit ~ b", TRAIN, family=families.Binomial(links.Probit()))
    new = pd.DataFrame({"b": np.linspace(-30, 8, 200)})
    np.testing.assert_allclose(run(dialect, model.to_sql(dialect), new), model.predict(new), 1e-11)


def test_a_multinomial_gives_one_outcome_at_a_time():
    model = sg.fit("kind ~ cvx(a) + b + g", TRAIN, family="multinomial")
    new = pd.concat([NEW, NEW.assign(b=1e4 * NEW["b"])])
    for outcome in "ABC":
        check(model, new, outcome=outcome)
    check(model, new, "class")
    with pytest.raises(sg.InputError, match=r"each of 'A', 'B', 'C'.*outcome="):
        model.to_sql()
    with pytest.raises(sg.InputError, match=r"each of 'A', 'B', and"):
        model.to_sql(type="link", outcome="C")


def test_joint_terms_loaded_models_and_paths(tmp_path):
    for formula in ("y ~ cvx(a, b) + g", "y ~ ccv(a, b, log(t))"):
        model = sg.fit(formula, rows(3, 200, gaps=0.02), smooth=False, missing="level")
        check(model, NEW)
    model = sg.fit("y ~ cvx(a, b) + inc(day, by=h) + ns(r, 3) + C(k) + scale(t) + flag", TRAIN[:70])
    model.save(tmp_path / "model.json")
    check(sg.load(tmp_path / "model.json"), NEW)
    path = sg.path("y ~ auto(a) + inc(b) + auto(r) + g", TRAIN)
    for k in (0, 10, -1):
        check(path.at(path.alphas[k]), NEW)


def test_the_columns_of_zero_terms_need_not_exist():
    model = sg.fit("y ~ auto(b) + auto(t)", TRAIN)
    assert model.pattern["t"] == "zero"
    check(model, NEW[["b"]])


def test_long_factors():
    rng = np.random.default_rng(0)
    data = rows(4, 4000).assign(site=np.arange(4000) % 1300, zone=rng.integers(0, 150, 4000))
    data["site"] = "s" + data["site"].astype(str)
    model = sg.fit("y ~ C(site) + C(zone):h + C(zone):a", data)
    assert sum(block.sparse for block in model._model.spec.blocks) >= 3
    new = data[:400].copy()
    new.loc[:2, "site"] = ["s1300", None, " s7 "]
    assert check(model, new).sum() == 2


def test_thousands_of_steps_are_each_met_to_the_last_bit():
    x = np.sort(np.random.default_rng(0).lognormal(0, 4, 2500))
    model = sg.fit("y ~ inc(x)", {"x": x, "y": np.arange(2500.0) ** 1.1}, smooth=False)
    assert len(model.curves()) > 2500
    check(model, pd.DataFrame({"x": [*x, *np.nextafter(x, 0)]}))


def test_more_terms_than_an_engine_nests():
    small = sg.fit("y ~ a", TRAIN)._model
    blocks, beta = small.spec.blocks[1:] * 1100, np.linspace(0.1, 1, 1100)[None]
    model = sg.Fit(replace(small, spec=replace(small.spec, blocks=blocks), beta=beta), None, None)
    check(model, NEW)


def test_odd_names_and_labels():
    labels = [
        "it's",
        'a "b"',
        "back\\",
        "\\'; --",
        "é",
        "日本",
        "A",
        "a",
        "%s ? :x",
        "in\tside",
        "1",
    ]
    names = {"a": 'say "a"', "b": "b`]'\\", "g": "select", "r": "Größe.cm"}
    data = TRAIN.assign(g=np.resize(labels, len(TRAIN)))[["y", *names]].rename(columns=names)
    typed = [
        " A",
        "a\t\n",
        "\xa0é\u3000",
        "e\u0301",
        "\ufeff1",
        "日\u200b本",
        "",
        "  ",
        None,
        "B",
        "É",
    ]
    new = pd.concat([data[:11], data[:11].assign(select=typed)])
    assert check(sg.fit("y ~ s(.)", data), new).sum() == 5
    holed = data.assign(select=data["select"].mask(TRAIN["flag"], " "))
    assert check(sg.fit("y ~ .", holed, missing="level"), new).sum() == 2
    classes = TRAIN.assign(kind=TRAIN["kind"].map({"A": "it's", "B": "\\", "C": '"'}))
    check(sg.fit("kind ~ b", classes, family="multinomial"), NEW, "class")


def test_levels_that_are_not_text():
    ids, days = 2**60 + TRAIN["k"], pd.Timestamp("2024-02-28") + pd.to_timedelta(TRAIN["k"], "D")
    mixed = TRAIN["k"].astype(object).mask(TRAIN["k"] > 3, "more")
    for column in (ids, days, TRAIN["k"] / 10, TRAIN["k"].astype("category"), mixed):
        data = TRAIN.assign(x=column)
        assert check(sg.fit("y ~ C(x)", data[data["k"] != 2]), data[:30]).any()


def test_rows_that_predict_refuses_are_null():
    new = pd.DataFrame({"t": [1, 0, -1, np.inf, np.nan, 1.5], "o": ["S"] * 5 + ["XXL"]})
    for formula in (
        "y ~ t + o",
        "y ~ inc(log(t)) + inc(o)",
        "y ~ sqrt(t) + I(o > 'M')",
        "y ~ bs(t, 4)",
    ):
        for missing in ("drop", "level"):
            assert check(sg.fit(formula, HOLED, missing=missing), new)[3]


def test_nan_in_duckdb_and_text_in_sqlite():
    for missing in ("drop", "level"):
        model = sg.fit("count ~ inc(b)", HOLED, family="poisson", missing=missing)
        found = DUCKDB.sql(f"SELECT {model.to_sql()} FROM (SELECT 'NaN'::DOUBLE AS b)").fetchall()
        wanted = model.predict({"b": [np.nan]})[0]
        assert found == [(None if missing == "drop" else pytest.approx(wanted, 1e-9),)]
        found = run("sqlite", model.to_sql("sqlite"), pd.DataFrame({"b": ["?", "1,5", "0.5"]}))
        assert found == [None, None, pytest.approx(model.predict({"b": [0.5]})[0], 1e-9)]


def test_an_absent_column_is_an_error_in_sqlite():
    with pytest.raises(sqlite3.OperationalError, match="no such column: g"):
        run("sqlite", sg.fit("y ~ g", TRAIN).to_sql("sqlite"), NEW[["a"]])


def test_dates_in_other_forms():
    model = sg.fit("y ~ inc(day) + C(day.dt.month)", TRAIN)
    check(model, TRAIN.assign(day=TRAIN["day"].dt.date))
    check(model, TRAIN.assign(day=TRAIN["day"].dt.floor("s") + pd.Timedelta(999_900, "us")))
    zoned = TRAIN.assign(day=TRAIN["day"].dt.tz_localize("UTC").dt.tz_convert("America/New_York"))
    check(sg.fit("y ~ inc(day) + I(day > '1970-01-01')", zoned, smooth=False), zoned)
    model = sg.fit("y ~ day.dt.hour + day.dt.day", zoned)
    check(model, zoned, engines=["duckdb"])
    with pytest.raises(sg.InputError, match=r"day.dt.hour.*America/New_York"):
        model.to_sql("sqlite")


def double(x):
    return 2 * x


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (
            "y ~ b + inc(log(double(t)))",
            r"term inc\(log\(double\(t\)\)\) .* of double\(t\): .*as a column",
        ),
        ("y ~ b:a.rank()", r"term b:a.rank\(\) .* all the rows"),
        ("y ~ I(g.str.upper() == 'P')", r"of g.str.upper\(\)"),
        ("y ~ I(g > 'p')", "order of text"),
        ("y ~ np.nan_to_num(a, nan=2)", "without options"),
        ("y ~ inc(wait)", r"term inc\(wait\) .*duration_unit="),
        ("day ~ a", "day is a date.*type='link'"),
        ("y ~ a + A", "'a' and 'A'"),
    ],
)
def test_refusals_name_the_term_and_the_piece(formula, message):
    with pytest.raises(sg.InputError, match=message):
        sg.fit(formula, TRAIN.assign(A=TRAIN["b"])).to_sql("sqlite")


def test_unknown_terms_and_links_are_refused(monkeypatch):
    class Wave(Effect):
        def entries(self, x):
            return np.zeros((1, len(x)), int), np.sin(x)[None]

    class WaveTerm(Term):
        def flat(self):
            return Wave(knots=self.axis.quantiles[[0, -1]], values=np.zeros(1))

    class Log(links.Log):
        """The user's own, which could compute anything."""

    monkeypatch.setitem(TERMS, "wave", WaveTerm)
    with pytest.raises(sg.InputError, match=r"term wave\(b\) cannot"):
        sg.fit("y ~ wave(b)", TRAIN).to_sql()
    model = sg.fit("size ~ b", TRAIN, family=families.Gamma(Log()))
    with pytest.raises(sg.InputError, match="link log cannot"):
        model.to_sql()
    check(model, NEW, "link")


def test_bad_arguments(monkeypatch):
    model = sg.fit("y ~ a", TRAIN)
    for options, message in [
        ({"dialect": "postgresql"}, "Did you mean 'postgres'"),
        ({"type": "terms"}, "not one of 'response'"),
        ({"type": "class"}, "gaussian family has none"),
        ({"outcome": "A"}, "multinomial"),
        ({"duration_unit": "weeks"}, "not one of"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            model.to_sql(**options)
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    with pytest.raises(sg.InputError, match=r"shapegam\[sql\]"):
        model.to_sql()


@pytest.mark.parametrize("dialect", ["postgres", "mysql", "bigquery", "snowflake", "spark", "tsql"])
def test_other_dialects_read_back_with_their_names_and_labels(dialect):
    data = TRAIN.assign(g=TRAIN["g"].replace("q", "it's \\")).rename(columns={"a": 'a "]'})
    formula = 'hit ~ cvx(`a "]`) + g + day + day.dt.month + pmin(log(t), 0.5) + flag'
    model = sg.fit(formula, data, family=families.Binomial(links.CLogLog()))
    tree = sqlglot.parse_one(model.to_sql(dialect), dialect)
    names = {each.name for each in tree.find_all(sqlglot.exp.Column)}
    assert names == {'a "]', "g", "day", "t", "flag"}
    assert "it's \\" in {n.name for n in tree.find_all(sqlglot.exp.Literal, sqlglot.exp.National)}
