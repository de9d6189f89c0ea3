import json

import numpy as np
import pytest
from problems import Page, table

from sklearn_idiv import DiscrepancyEstimator

X, y = table(3000, 2)


@pytest.fixture(scope="module")
def result(idiv):
    return idiv.assess(X)


def test_the_printed_form(idiv):
    printed = " ".join(str(idiv.assess(X.assign(age=12 * X["age"]))).split())
    assert printed.startswith("DEGRADED")
    assert "moved the model most: age." in printed
    assert "labels alone cannot be seen" in printed


def test_users_text_stays_text(tmp_path):
    names = ["<script>", r"$x^2\bad$", 'a"b']
    reference = X[["age", "income", "debt"]].set_axis(names, axis=1)
    idiv = DiscrepancyEstimator(random_state=0).fit(reference, np.array(names[:2])[y])
    result = idiv.assess(reference + [20, 2, -2])  # noqa: RUF005
    result.to_html(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert set(names) <= set(page.words)
    assert "script" not in page.tags
    assert not page.links
    assert Page(result._repr_html_()).tags == {"iframe"}
    for display in (result.plot(), idiv.assess_many(reference, by=np.array(names)[np.arange(3000) % 3]).plot()):
        display.figure_.canvas.draw()  # fails if a label is parsed as mathematics
    data = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (data["format"], data["risk"], set(data["drivers"])) == (1, result.risk, set(names))
