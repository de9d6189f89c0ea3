"""Run by `tox -e bare` on the installed wheel: tables work, and everything else names its extra."""

from importlib.resources import files
from unittest import TestCase

import torch
from sklearn.datasets import load_wine

from sklearn_idiv import DiscrepancyEstimator, FrozenFeatures

X, y = load_wine(return_X_y=True)
idiv = DiscrepancyEstimator(random_state=0).fit(X, y)
result = idiv.assess(3 * X)
print(result)
assert result.verdict == "degraded"
assert files("sklearn_idiv").joinpath("py.typed").is_file()
assert files("sklearn_idiv._results").joinpath("templates/assessment.html").is_file()
assert "<h1>The model has most likely degraded" in result.to_html()  # torch brings jinja2 along
for call, extra in [
    (result.plot, "report"),
    (idiv.assess_many(X, by=100).to_frame, "report"),
    (lambda: FrozenFeatures(torch.nn.Flatten()).transform(["cat.png"]), "images"),
]:
    with TestCase().assertRaisesRegex(ImportError, f"'{extra}' extra"):  # noqa: PT027
        call()
