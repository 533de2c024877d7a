import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shapegam as sg
from shapegam.results.saving import files, schema

SAVED = Path(__file__).parents[1] / "saved"
FILES = sorted((int(file.parent.name[7:]), file.stem) for file in SAVED.glob("version*/*.json"))


def test_files_of_every_version_are_kept():
    assert {version for version, _ in FILES} == set(range(1, schema.VERSION + 1))


def records(value):
    """Every object of a file that has a type."""
    if isinstance(value, dict) and "type" in value:
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from records(item)


def test_the_schema_is_that_of_the_stored_files():
    """A field that changes without a new version fails here."""
    stored = [json.loads(f.read_text()) for f in (SAVED / f"version{schema.VERSION}").iterdir()]
    fields = {record["type"]: set(record) - {"type"} for record in records(stored)}
    assert all(fields[tag] == set(schema.attributes(tag)) for tag in schema.RECORDS)


@pytest.mark.parametrize(("version", "kind"), FILES)
def test_files_of_every_version_open_whole(kind, version):
    model = sg.load(SAVED / f"version{version}" / f"{kind}.json")
    rows = sg.datasets.load("abalone")[:5]
    np.testing.assert_allclose(
        model.predict(rows),
        json.loads((SAVED / f"version{version}.json").read_text())[kind],
        rtol=1e-10,
    )
    assert (
        ("Concordance" if kind == "cox" else "Deviance explained") in str(model)
        and model.plot().axes
        and len(model.curves())
        and model.term_tests().index[: len(model.pattern)].equals(model.pattern.index)
    )
    if kind == "joint" and version < 4:
        with pytest.raises(sg.InputError, match="old format"):
            model.predict_interval(rows)
    elif kind != "penalised":
        assert model.predict_interval(rows).notna().all().all()


@pytest.mark.parametrize("kind", ["smooth", "discovered", "linked"])
def test_version_1_files_give_the_inference_that_they_held(kind):
    """The expected values are what the release that wrote the files gave."""
    model = sg.load(SAVED / "version1" / f"{kind}.json")
    expected = json.loads((SAVED / "version1_inference.json").read_text())[kind]
    rows = sg.datasets.load("abalone")[:5]
    table, held = model.coef_table(), np.array(expected["coefficients"])
    if model.selection:  # its statistic was that of another estimate, which now counts as error
        estimate, error, statistic = held[:, [0, 1, 4]].T
        held = np.c_[estimate, np.hypot(error, estimate - statistic * error)]
    np.testing.assert_allclose(table.iloc[:, : held.shape[1]], held, rtol=1e-9)
    for name in ("confidence", "prediction"):
        np.testing.assert_allclose(
            model.predict_interval(rows, kind=name), expected[name], rtol=1e-4
        )
    if model.selection:
        np.testing.assert_allclose(model.selection.margins["evidence"], expected["evidence"])


def test_a_new_process_predicts_identically(table, tmp_path):
    shift = 0.25  # noqa: F841
    formula = (
        "y ~ auto(a) + inc(log(t + shift)) + bs(b, df=5) + center(z):C(g, "
        "Sum) + standardize(k) + cr(size, df=3)"
    )
    model = sg.fit(formula, table)
    model.save(tmp_path / "model.json")
    table[:20].to_pickle(tmp_path / "new.pkl")
    script = (
        "import shapegam as sg, pandas as pd; "
        "sg.load('model.json').predict(pd.read_pickle('new.pkl')).to_pickle('out.pkl')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    pd.testing.assert_series_equal(
        pd.read_pickle(tmp_path / "out.pkl"), model.predict(table[:20]), check_exact=True
    )


def test_a_loaded_model_is_whole_but_has_no_rows(table, tmp_path):
    model = sg.fit("y ~ auto(a) + inc(b) + g", table, weights="k")
    model.save(tmp_path / "model.json")
    loaded, text = sg.load(tmp_path / "model.json"), (tmp_path / "model.json").read_text()
    assert str(loaded) == str(model) and not any(repr(y) in text for y in table["y"].tolist())
    pd.testing.assert_frame_equal(loaded.predict_interval(table), model.predict_interval(table))
    pd.testing.assert_frame_equal(loaded.bootstrap(5, data=table), model.bootstrap(5))
    assert loaded.plot_diagnostics(data=table).axes and loaded.plot(data=table).axes
    with pytest.raises(sg.InputError, match="holds no rows"):
        loaded.plot_diagnostics()


def test_the_callers_own_function(table, tmp_path):
    def squash(x):
        return x / (1 + abs(x))

    model = sg.fit("y ~ inc(squash(b))", table)
    with pytest.warns(sg.ShapeGAMWarning, match="functions="):
        model.save(tmp_path / "model.json")
    with pytest.raises(sg.InputError, match="'squash'"):
        sg.load(tmp_path / "model.json")
    for copy in (
        sg.load(tmp_path / "model.json", {"squash": squash}),
        pickle.loads(pickle.dumps(model)),
    ):
        pd.testing.assert_series_equal(copy.predict(table), model.fitted)


@pytest.mark.parametrize(
    "source",
    [
        "__import__('os').getcwd()",
        "Q('a').to_csv('x')",
        "np.load('x')",
        "Q.__globals__",
        "[x for x in Q('a')]",
    ],
)
def test_a_file_cannot_ask_for_other_code(table, tmp_path, source):
    file = tmp_path / "model.json"
    sg.fit("y ~ a", table).save(file)
    document = json.loads(file.read_text())
    document["model"]["spec"]["features"][0]["expression"]["source"] = source
    document["sha256"] = files._checksum({key: document[key] for key in ("model", "inference")})
    file.write_text(json.dumps(document))
    with pytest.raises(sg.InputError, match="may not run"):
        sg.load(file)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda t: t[:200], "damaged"),
        (lambda t: "[1]", "damaged"),
        (lambda t: t.replace('"nobs": 300', '"nobs": 30'), "checksum"),
        (lambda t: t.replace(f'"version": {schema.VERSION}', '"version": 99'), "Upgrade"),
    ],
)
def test_damaged_and_newer_files(table, tmp_path, damage, message):
    file = tmp_path / "model.json"
    sg.fit("y ~ a", table).save(file)
    file.write_text(damage(file.read_text()))
    with pytest.raises(sg.InputError, match=message):
        sg.load(file)


def test_a_failed_save_leaves_the_old_file(table, tmp_path, monkeypatch):
    file = tmp_path / "model.json"
    file.write_text("old")

    def full_disk(_):
        raise OSError("full")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="full"):
        sg.fit("y ~ a", table).save(file)
    assert file.read_text() == "old" and list(tmp_path.iterdir()) == [file]


def test_every_result_pickles(table):
    formula = "y ~ cvx(a) + center(b) + g"
    results = [
        sg.fit(formula, table),
        sg.path(formula, table, penalty="lasso"),
        sg.cross_validate("y ~ a + b", table),
        sg.acdc("y ~ a + b", table),
    ]
    for result in [*results, results[0].summary()]:
        assert str(pickle.loads(pickle.dumps(result))) == str(result)


def spreadsheet(curves, row):
    """The link from `curves()` alone, by the rule in docs/results.md."""
    total = 0.0
    for term, part in curves.groupby("term"):
        if term == "Intercept":
            total += part["value"].item()
        elif part["kind"].iloc[0] == "level":
            total += part["value"][part["level"] == row[term]].item()
        else:
            x = (
                max(row[term], part["x"].min())
                if part["extrapolate"].iloc[0] == "flat"
                else row[term]
            )
            knot = part.iloc[max((part["x"] <= x).sum() - 1, 0)]
            total += knot["value"] + knot["slope"] * (x - knot["x"])
    return total


@pytest.mark.parametrize("smooth", [True, False])
@pytest.mark.parametrize("rule", ["linear", "flat", "raise"])
def test_curves_reproduce_the_link(table, rule, smooth):
    model = sg.fit(
        f"y ~ cvx(a, extrapolate={rule!r}) + inc(b, extrapolate={rule!r}) + z + g",
        table,
        smooth=smooth,
    )
    beyond = table[:40].assign(a=3 * table["a"], b=3 * table["b"])
    new = table[:40] if rule == "raise" else beyond
    np.testing.assert_allclose(
        [spreadsheet(model.curves(), row) for _, row in new.iterrows()],
        model.predict(new),
        atol=1e-10,
    )
    if rule == "raise":
        with pytest.raises(sg.InputError, match="outside its training range"):
            model.predict(beyond)


def test_a_saved_joint_term_holds_no_training_point(table, tmp_path):
    model = sg.fit("y ~ cvx(a, z)", table[:40])
    model.save(tmp_path / "model.json")
    loaded = sg.load(tmp_path / "model.json")
    knots = json.loads((tmp_path / "model.json").read_text())["model"]["curves"][0]["knots"]
    assert len(set(knots["values"])) == 2 and loaded.plot().axes
    np.testing.assert_allclose(loaded.predict(table), model.predict(table), atol=1e-10)
