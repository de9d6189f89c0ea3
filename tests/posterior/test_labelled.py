import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sklearn_idiv._model.outputs import class_outputs, value_outputs
from sklearn_idiv._posterior.labelled import KEPT_ROWS, LabelledSample


@given(st.integers(1, 30_000), st.integers(2, 60))
def test_the_few_rows_keep_each_classs_rows_and_errors(rows, classes):
    rng = np.random.default_rng(rows)
    targets = rng.geometric(0.3, rows) % classes
    outputs = class_outputs(rng.normal(size=(rows, classes)) + 2 * np.eye(classes)[targets], "logits", "")
    known = LabelledSample(outputs, targets, None, rows)
    whole, few = (
        np.bincount(2 * one.targets + (one.outputs.predicted == one.targets), one.row_weights)
        for one in (known, known.few)
    )
    np.testing.assert_array_equal(few, whole)
    assert len(known.few.targets) <= 2 * KEPT_ROWS


def test_the_few_rows_keep_a_heavy_tail():
    errors = np.random.default_rng(0).standard_t(2, 300_000)
    few = LabelledSample(value_outputs(errors, ""), np.zeros(len(errors)), None, len(errors)).few
    kept = few.outputs.predicted
    np.testing.assert_allclose(
        few.weights @ np.c_[np.abs(kept), kept**2], [np.abs(errors).sum(), errors @ errors], 0.01
    )
    assert np.abs(kept).max() == np.abs(errors).max()
