import numpy as np
from problems import select, table, words

X, y = table(1500, 2)
pool, labels = table(20_000, 3)


def test_the_printed_result_says_what_it_is_and_what_to_do(idiv):
    healthy, broken = words(idiv.assess(X)), words(idiv.assess(X.assign(age=12 * X["age"])))
    assert "This is an estimate" in healthy
    assert "Next: carry on" in healthy
    assert "Likeliest cause: columns that were damaged upstream." in broken
    assert "Changed in age: 100% out of range" in broken
    assert "Next: check how those columns are produced" in broken


def test_the_printed_result_does_not_contradict_itself(idiv):
    result = idiv.assess(X)
    rows = result.rows_to_label(200)
    flipped = words(result.with_labels(rows, 1 - y[rows]))
    assert flipped.startswith("DEGRADED")
    assert "No change was found" not in flipped
    assert "a change in the targets" in flipped

    harmless = words(idiv.assess(select(pool, labels, np.exp(pool["debt"]), 1500)[0]))
    assert harmless.startswith("APPLIES")
    assert "Even so, the error rate is estimated to stay within the limit." in harmless

    doubtful = words(idiv.assess(X[:45]))
    assert doubtful.startswith("UNCERTAIN")
    assert "beyond the limit" not in doubtful


def test_a_gross_estimate_that_gets_no_verdict_says_why(idiv):
    result = idiv.assess(table(40, 2)[0].assign(age=lambda X: 1000 - X["age"], income=lambda X: X["income"] * 50))
    assert (result.verdict, result.interval[0] > result.reference_risk + result.tolerance) == ("uncertain", True)
    assert "only the doubt above stops a verdict" in words(result)
