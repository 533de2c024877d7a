import pytest
import sweep

from shapegam.formula import builder
from shapegam.results import source


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    """A joint term on a handful of rows takes half a minute over the usual number."""
    monkeypatch.setattr(source, "DRAWS", 200)


@pytest.mark.parametrize("first", range(0, 300, 20))
def test_awkward_tables(first):
    fitted = [sweep.check(seed, draw=seed % 20 == 0) for seed in range(first, first + 20)]
    assert sum(fitted) >= 10  # a sweep of refusals would show nothing


@pytest.mark.parametrize(
    "seed", [1002, 1058, 1127, 1132, 1205, 1224, 1230, 1267, 1421, 1505, 2235, 3118]
)
def test_rarer_cases(seed):
    assert sweep.check(seed)


@pytest.mark.parametrize("seeds", [range(300, 340), (0, 788, 1198, 1245, 1269)])
def test_with_every_factor_sparse(seeds, monkeypatch):
    monkeypatch.setattr(builder, "SPARSE_COLUMNS", 1)
    monkeypatch.setattr(builder, "SPARSE_CELLS", 0)
    assert sum(map(sweep.check, seeds)) >= len(seeds) / 2


def test_surfaces_pairs_options_and_random_effects():
    seeds = [sweep.RICHER + k for k in (*range(1, 13), 24)]
    assert sum(map(sweep.check, seeds)) >= len(seeds) / 2
