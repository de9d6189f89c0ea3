import dataclasses

import pytest
from problems import table
from sklearn import metrics

X, y = table(3000, 2)


@pytest.fixture(scope="module")
def result(idiv):
    return idiv.assess(X)


def test_it_is_immutable(result):
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.risk = 0
    with pytest.raises(ValueError, match="read-only"):
        result.row_risk[0] = 0
    result.drivers.clear()
    assert len(result.drivers) == 6


def test_row_risk_finds_the_errors(idiv, result):
    assert metrics.roc_auc_score(idiv.predict(X) != y, result.row_risk) > 0.8


def test_drivers_rank_by_effect_not_by_distance(idiv):
    assert next(iter(idiv.assess(X.assign(noise=X["noise"] + 5, debt=X["debt"] + 1)).drivers)) == "debt"
