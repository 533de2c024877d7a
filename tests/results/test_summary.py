import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shapegam as sg
from shapegam.results import latex

LEVELS = ["[0, 5)", "*star", "a&b 5% $x_1 #2", r"\input{no}", '<|>"~^', "a--b `q' Δμ ≥ é"]


def section(model, heading):
    return next((each for each in model.summary().sections if each.heading == heading), None)


def test_factors_have_their_own_section(table, tmp_path):
    model = sg.fit("y ~ inc(b) + g + z", table)
    found = section(model, "Factors").table
    assert list(found) == ["levels", "df", "F", "p-value"] and list(found.index) == ["g"]
    assert found.loc["g", ["levels", "df"]].tolist() == [3, 2]
    assert found["p-value"]["g"] == model.term_tests()["p_effect"]["g"]
    assert list(model.term_tests().index) == ["b", "g"]
    model.save(tmp_path / "model.json")
    pd.testing.assert_frame_equal(sg.load(tmp_path / "model.json").term_tests(), model.term_tests())


def test_other_whole_terms_have_no_levels(table):
    model = sg.fit("hit ~ g * z + poly(a, 2)", table, family="binomial")
    found = section(model, "Factors and other whole terms").table
    assert found["df"].to_dict() == {"g": 2, "g:z": 2, "poly(a, 2)": 2}
    assert found["levels"].notna().tolist() == [True, False, False] and "chi-square" in found


@pytest.mark.parametrize("numbers", [[], ["a", "b"]])
def test_searched_factors_are_kept_or_dropped(table, numbers):
    data = table[["y", "g", *numbers]].assign(
        y=table["y"] + (table["g"] == "q"), idle=list("uv") * 150
    )
    model = sg.fit("y ~ auto(.)", data)
    found, shapes = section(model, "Factors").table, section(model, "Shape terms")
    assert found["search"].to_dict() == {"g": "kept", "idle": "dropped"} and "p-value" not in found
    np.testing.assert_allclose(found["margin"], model.selection.margins["evidence"][found.index])
    assert (list(shapes.table.index) if shapes else []) == numbers
    assert str(model).count("Chosen by search") == 1


def test_old_files_lack_only_the_tests():
    for file in (Path(__file__).parents[1] / "saved" / "version3").iterdir():
        factors = section(sg.load(file), "Factors")
        assert factors is None or "p-value" not in factors.table


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("<1e-16", "${<}10^{-16}$"),
        ("2.5e-04", r"$2.5 \times 10^{-4}$"),
        ("-1e+06", "$-10^{6}$"),
        ("-0.25", "$-0.25$"),
        ("inf", r"$\infty$"),
        ("", ""),
    ],
)
def test_numbers_in_latex(cell, expected):
    assert latex.number(cell) == expected


def test_text_in_latex():
    assert latex.text("[a_b]\n*5% <\\") == r"{[}a\_b{]} {*}5\% \textless{}\textbackslash{}"


def test_lines_in_latex():
    source = latex.section("", [], [], ["Deviance: 3.5e+06   the model's x1e-05"])
    assert source == r"\noindent Deviance: $3.5 \times 10^{6}$ \quad the model's x1e-05\par"


@pytest.fixture
def awkward(table):
    data = table.assign(**{"odd_%": LEVELS * 50, "many": [f"m{k % 75}" for k in range(300)]})
    return sg.fit("y ~ inc(b) + `odd_%` + C(many)", data).summary()


def test_latex_holds_every_row(awkward):
    source = awkward.as_latex()
    assert "more rows" in str(awkward) and "more rows" not in source
    assert source.count("{[}T.m") == 74 and source.count(r"\toprule") == 3
    assert source.startswith(r"% Needs \usepackage{booktabs,longtable}")


@pytest.mark.skipif(not all(map(shutil.which, ["pdflatex", "pdftotext"])), reason="needs LaTeX")
def test_latex_compiles_and_shows_the_users_text(awkward, tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    source = f"{start}\n{awkward.as_latex()}\\end{{document}}"
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    for command in ("pdflatex -interaction=batchmode -halt-on-error paper", "pdftotext paper.pdf"):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    shown = (tmp_path / "paper.txt").read_text(encoding="utf-8")
    assert all(piece in shown for piece in ("[0, 5)", r"\input{no}", '<|>"', "a--b", "a&b 5% $x"))
