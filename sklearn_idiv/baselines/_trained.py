"""Baselines that train a network on half of each side and measure on the other half."""

from typing import Any

import numpy as np

from sklearn_idiv._inputs.parameters import check_between, check_count
from sklearn_idiv._model.device import resolve_device
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._typing import Array, Seed
from sklearn_idiv.baselines._base import FeatureBaseline

Sides = tuple[Array, Array]


class HeldOutBaseline(FeatureBaseline):
    """A baseline with a network."""

    def __init__(
        self,
        estimator: Any = None,
        *,
        max_steps: int = 40,
        feature_extractor: Any = "auto",
        cv: Any = 5,
        device: Any = "auto",
        random_state: Seed = None,
    ) -> None:
        super().__init__(estimator, feature_extractor=feature_extractor, cv=cv, random_state=random_state)
        self.max_steps = max_steps
        self.device = device

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_count("max_steps", self.max_steps)

    def _halves(self, reference: Sample, batch: Sample) -> tuple[Sides, Sides]:
        rng = np.random.default_rng(self._scorers.seed)
        first, second = (np.array_split(rng.permutation(side), 2) for side in self._vectors(reference, batch))
        return (first[0], second[0]), (first[1], second[1])


class NNBD(HeldOutBaseline):
    """A density ratio fitted with the non-negative Bregman divergence (Kato and Teshima 2021).

    We chose the least-squares form (nnBD-LSIF) with its correction clipped at 0, and a network with one hidden
    layer on the features. The paper estimates a ratio only. Our statistic is the rise in the mean of ``r / (1 + r)``
    from the reference's held-out half to the batch's, which estimates ``integral((q - p)^2 / (q + p)) / 2``.

    Parameters
    ----------
    estimator, feature_extractor, cv, device, random_state
        As in :class:`~sklearn_idiv.DiscrepancyEstimator`.
    max_ratio : float, default=10.0
        The assumed upper bound of the ratio; the paper's C is its inverse.
    max_steps : int, default=40
        Steps of Adam, each on up to 256 rows of each side.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        max_ratio: float = 10.0,
        max_steps: int = 40,
        feature_extractor: Any = "auto",
        cv: Any = 5,
        device: Any = "auto",
        random_state: Seed = None,
    ) -> None:
        super().__init__(
            estimator,
            max_steps=max_steps,
            feature_extractor=feature_extractor,
            cv=cv,
            device=device,
            random_state=random_state,
        )
        self.max_ratio = max_ratio

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_between("max_ratio", self.max_ratio, 1)

    def _compare(self, reference: Sample, batch: Sample) -> float:
        from sklearn_idiv.baselines._networks import bregman_ratio

        device, seed = resolve_device(self.device), self._scorers.seed
        ratios = bregman_ratio(*self._halves(reference, batch), self.max_ratio, self.max_steps, device, seed)
        before, after = (float(np.mean(r / (1 + r))) for r in ratios)
        return max(after - before, 0.0)


class MMDD(HeldOutBaseline):
    """The squared maximum mean discrepancy under a deep kernel that is trained for test power (Liu et al. 2020).

    The kernel is ``((1 - e) * k(f(x), f(y)) + e) * q(x, y)`` with Gaussian k and q, trained to maximise the
    estimate over its standard deviation. We chose one hidden layer on the features for f, and the median distance
    as the starting bandwidths. The held-out estimate is the unbiased one, averaged over blocks of 512 rows so that
    memory stays bounded, and clipped at 0.

    Parameters
    ----------
    estimator, feature_extractor, cv, device, random_state
        As in :class:`~sklearn_idiv.DiscrepancyEstimator`.
    max_steps : int, default=40
        Steps of Adam, each on up to 128 rows of each side.
    """

    def _compare(self, reference: Sample, batch: Sample) -> float:
        from sklearn_idiv.baselines._networks import deep_mmd

        return max(
            deep_mmd(*self._halves(reference, batch), self.max_steps, resolve_device(self.device), self._scorers.seed),
            0.0,
        )
