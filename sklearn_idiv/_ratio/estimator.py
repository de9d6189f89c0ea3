"""The density ratio as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_idiv._inputs.parameters import check_between, check_count, draw_seed
from sklearn_idiv._model.device import resolve_device
from sklearn_idiv._model.sharing import SharingEstimator, all_or_nothing
from sklearn_idiv._ratio.crossfit import LogRatio, Pool, cross_fit
from sklearn_idiv._typing import Array, Seed


class RatioNet(SharingEstimator):
    """The density ratio of a batch to a reference, learnt by a small cross-fitted network.

    With ``f = log r``, and ``t = +1`` on the reference and ``-1`` on the batch, it minimises ``t f + exp(t f)``,
    averaged within each side. That is the Lagrangian of I-Div's constrained KL objective, and the true ratio is its
    minimiser. The log ratio is then shrunk by the factor that does best on held-out rows, so noise gives r near 1.

    Parameters
    ----------
    hidden : int, default=16
        Width of the hidden layer.
    max_epochs : int, default=20
        Full-batch steps of Adam.
    lr : float, default=0.08
        Adam's learning rate.
    weight_decay : float, default=0.01
        Adam's L2 penalty.
    cv : int, default=2
        Number of folds, each with its own network.
    max_samples : int, default=2000
        The most rows of each side to train on. Every row is still scored.
    device : str or torch.device, default="auto"
        ``"auto"`` is CUDA when it is there.
    random_state : int or RandomState, optional
        Fixes the folds and the starting weights.

    Attributes
    ----------
    coefs_ : list of ndarray
        The weights of every fold's network.
    shrinkage_ : float
        The factor, from 0 to 1, applied to the networks' log ratio.
    z_score_ : float
        How far held-out batch rows outrank held-out reference rows, in standard errors. With no shift its variance
        is at most 1.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> Z = np.vstack([rng.normal(0, 1, (2000, 1)), rng.normal(1, 1, (2000, 1))])
    >>> net = RatioNet(random_state=0).fit(Z, np.arange(4000) >= 2000)
    >>> (net.predict([[-1.0], [2.0]]) > 1).tolist()
    [False, True]
    """

    def __init__(
        self,
        *,
        hidden: int = 16,
        max_epochs: int = 20,
        lr: float = 0.08,
        weight_decay: float = 0.01,
        cv: int = 2,
        max_samples: int = 2000,
        device: Any = "auto",
        random_state: Seed = None,
    ) -> None:
        self.hidden = hidden
        self.max_epochs = max_epochs
        self.lr = lr
        self.weight_decay = weight_decay
        self.cv = cv
        self.max_samples = max_samples
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the ratio.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The rows of both sides.
        y : array-like of shape (n_rows,)
            True, 1 or "batch" for a row of the batch; False, 0 or "reference" for the others.

        Returns
        -------
        self
        """
        self.fit_predict(X, y)
        return self

    def fit_predict(self, X: Any, y: Any) -> Array:
        """Learn the ratio, and return each row's from a network that was not trained on that row."""
        with all_or_nothing(self):
            X, y = validate_data(self, X, y, dtype=[np.float64, np.float32], ensure_min_samples=2)
            self.sides_ = _sides(y)
            is_batch = y == self.sides_[1]
            ((found,),) = cross_fit(self, Pool.of(X[~is_batch]), [Pool.of(X[is_batch])], [X.shape[1]])
            self.mean_, self.scale_, self.coefs_, self.shrinkage_, self.intercept_ = vars(found.function).values()
            self.z_score_, log_ratio = found.z, np.empty(len(y))
            log_ratio[~is_batch], log_ratio[is_batch] = found.on_reference, found.on_batch
        return np.exp(log_ratio)

    def predict(self, X: Any) -> Array:
        """Return the batch's density over the reference's at new rows, from the mean of the folds' log ratios."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        function = LogRatio(self.mean_, self.scale_, self.coefs_, self.shrinkage_, self.intercept_)
        return np.exp(function(X, resolve_device(self.device), slice(None)))

    def score(self, X: Any, y: Any) -> float:
        """Return minus the objective on held-out rows. A ratio of 1 scores -2, and higher is better."""
        log_ratio, is_batch = np.log(self.predict(X)), np.ravel(y) == self.sides_[1]
        sides = log_ratio[~is_batch], -log_ratio[is_batch]
        return -float(sum(np.mean(signed + np.exp(signed)) for signed in sides if len(signed)))

    def _check_parameters(self) -> None:
        for name, least in {"hidden": 1, "max_epochs": 1, "cv": 2, "max_samples": 2}.items():
            check_count(name, getattr(self, name), least)
        check_between("lr", self.lr)
        check_between("weight_decay", self.weight_decay, closed=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.classifier_tags = ClassifierTags(multi_class=False)  # scikit-learn's only way to say that y is binary
        return tags


def _sides(y: Array) -> Array:
    """Give the reference's mark and then the batch's. Of two numbers, the larger marks the batch."""
    sides = np.unique(y)
    if len(sides) != 2:
        raise ValueError(f"y must mark two sides, reference and batch; it holds {len(sides)} class(es).")
    if not isinstance(sides[0], str):
        return sides
    names = [side.lower() for side in sides]
    if not {"reference", "batch"} & set(names):
        raise ValueError(
            f"y holds {sides.tolist()}, which does not say which side is the batch. Pass True for the batch's rows, "
            "or the names 'reference' and 'batch'."
        )
    return sides[::-1] if names[0] == "batch" or names[1] == "reference" else sides


def check_ratio(ratio: Any) -> None:
    """Check the `ratio` parameter."""
    if ratio is not None:
        if not isinstance(ratio, RatioNet):
            raise ValueError(f"ratio must be a RatioNet or None; got {ratio!r}.")
        ratio._check_parameters()


def settle_ratio(ratio: RatioNet | None, device: Any, seed: int) -> RatioNet:
    """Copy the `ratio` parameter, giving it its owner's device and seed unless it has its own."""
    net = RatioNet() if ratio is None else clone(ratio)
    net.device = device if net.device == "auto" else net.device
    net.random_state = seed if net.random_state is None else draw_seed(net.random_state)
    return net
