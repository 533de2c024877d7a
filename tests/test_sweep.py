import pytest
import sweep


@pytest.mark.parametrize("first", range(0, 300, 20))
def test_awkward_tables(first):
    fitted = [sweep.check(seed, draw=seed % 20 == 0) for seed in range(first, first + 20)]
    assert sum(fitted) >= 10  # a sweep of refusals would show nothing


@pytest.mark.parametrize("seed", [1002, 1058, 1127, 1132, 1224, 1267, 1421, 1505, 2235, 3118])
def test_rarer_cases(seed):
    assert sweep.check(seed)
