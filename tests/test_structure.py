import ast
import inspect
from pathlib import Path

import shapegam as sg
from shapegam.losses import LOSSES, Loss
from shapegam.terms import TERMS, Effect, Term
from shapegam.terms.base import Basis, Candidate

PACKAGE = Path(sg.__file__).parent
LAYERS = [
    {"__init__", "sklearn", "simulate"},
    {"api", "datasets"},
    {"partitions"},
    {"results"},
    {"formula"},
    {"inference"},
    {"fitting"},
    {"selection"},
    {"smoothing"},
    {"noise"},
    {"solvers"},
    {"design"},
    {"terms"},
    {"losses"},
    {"kernels"},
    {"support"},
    {"errors", "constants"},
]
# A migration reads old files, which name their family and imply their kinds.
MAY_ASK = ("terms/", "losses/", "formula/", "solvers/conic.py", "results/saving/migrations.py")


def nodes():
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            yield file.relative_to(PACKAGE), node


def test_imports_run_only_down_the_layers():
    depth = {name: k for k, layer in enumerate(LAYERS) for name in layer}
    for file, node in nodes():
        own = depth[file.parts[0].removesuffix(".py")]
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for first, *rest in (f"{prefix}{alias.name}".split(".") for alias in node.names):
                assert first != "shapegam" or depth[rest[0]] >= own, f"{file} imports {rest}"
                assert first not in ("pandas", "patsy", "matplotlib") or own <= depth["formula"], (
                    file
                )


def descendants(kind):
    return {each for child in kind.__subclasses__() for each in (child, *descendants(child))}


def asks_a_kind(node):
    """Whether a comparison or a test of type names a kind of term, or a family."""
    kinds = {k.__name__ for root in (Term, Basis, Effect, Loss) for k in descendants(root)}
    names = {*TERMS, *LOSSES, "inverse_gaussian"}
    is_test = isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass")
    return (is_test or isinstance(node, ast.Compare | ast.match_case)) and any(
        getattr(part, "id", "") in kinds or (isinstance(part, ast.Constant) and part.value in names)
        for part in ast.walk(node)
    )


def test_only_terms_and_losses_know_their_kinds():
    askers = {file.as_posix() for file, node in nodes() if asks_a_kind(node)}
    assert "solvers/conic.py" in askers and "formula/response.py" in askers
    assert not [file for file in askers if not file.startswith(MAY_ASK)]


def test_one_file_factorises():
    calls = {"dpotrf", "dpstrf", "cho_factor", "cholesky"}
    users = {f.as_posix() for f, node in nodes() if getattr(node, "attr", "") in calls}
    assert users == {"support/cholesky.py"}


def test_every_candidate_answers_all_that_selection_asks():
    for kind in descendants(Candidate):
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if not name.startswith("__"):
                assert "NotImplementedError" not in inspect.getsource(method), (kind, name)
