"""Choosing a model for the batch that it will meet."""

from dataclasses import dataclass
from typing import Any

from sklearn.frozen import FrozenEstimator

from sklearn_idiv._estimator import DiscrepancyEstimator
from sklearn_idiv._inputs.parameters import draw_seed
from sklearn_idiv._inputs.rows import as_rows
from sklearn_idiv._saving.format import Saved
from sklearn_idiv._typing import Rows, Seed


@dataclass(frozen=True, eq=False, repr=False)
class TargetScorer(Saved):
    """The scorer that :func:`make_target_scorer` returns."""

    X_target: Rows
    parameters: dict[str, Any]

    def __call__(self, estimator: Any, X: Rows, y: Any) -> float:
        """Return minus the fitted model's risk on ``X`` and ``y`` or, if the batch is damaged, on the batch."""
        idiv = DiscrepancyEstimator(FrozenEstimator(estimator), **self.parameters).fit(X, y)
        result = idiv.assess(self.X_target)
        # On a table's natural shifts, the estimates' errors differ more between models than their risks do.
        harms = (
            ["fault"]
            if idiv._learnt().losses.reference.setting.endswith("table")
            else ["fault", "unfamiliar", "new_class"]
        )
        damaged = sum(result.explanations.get(name, 0) for name in harms) > 1 / 2
        return -(result.risk if damaged else result.reference_risk)

    def __repr__(self) -> str:
        return "make_target_scorer(X_target)"


def make_target_scorer(
    X_target: Rows, *, loss: Any = "auto", feature_extractor: Any = "auto", device: Any = "auto", random_state: Seed = 0
) -> TargetScorer:
    """Make a scorer that ranks ordinary models by their estimated risk on an unlabelled batch.

    Pass it as ``scoring`` to a search or to ``cross_validate``. Each validation fold serves as the reference.
    The estimate is used where it ranks better than validation does: if a table's columns are damaged, or other inputs
    are unfamiliar. Otherwise the score is the validation risk.

    Parameters
    ----------
    X_target : rows
        The batch. The scorer holds it, and can be pickled.
    loss, feature_extractor, device
        As in :class:`DiscrepancyEstimator`.
    random_state : int or RandomState, default=0
        One seed is drawn from it, and every candidate gets that seed.

    Returns
    -------
    callable
        ``scorer(fitted_model, X, y)``: minus the risk, so higher is better.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> scorer = make_target_scorer(X[1::2])
    >>> search = GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [1, 3]}, scoring=scorer, cv=2)
    >>> search.fit(X[::2], y[::2]).best_params_
    {'max_depth': 3}
    """
    parameters = {
        "loss": loss,
        "feature_extractor": feature_extractor,
        "device": device,
        "random_state": draw_seed(random_state),
    }
    return TargetScorer(as_rows(X_target, "batch"), parameters)
