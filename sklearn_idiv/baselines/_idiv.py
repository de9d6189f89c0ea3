"""The paper's own statistic, and its ablation."""

from typing import Any

import numpy as np

from sklearn_idiv._explain.reference import DIAGNOSIS_ROWS
from sklearn_idiv._inputs.parameters import check_between, check_choice
from sklearn_idiv._model.device import resolve_device
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._ratio.crossfit import Pool, cross_fit
from sklearn_idiv._ratio.divergence import i_divergence, likelihood_ratio
from sklearn_idiv._ratio.estimator import RatioNet, check_ratio, settle_ratio
from sklearn_idiv._ratio.summary import OutputSummary
from sklearn_idiv._stats.arrays import draw
from sklearn_idiv._typing import Array, Seed
from sklearn_idiv.baselines._base import Baseline


class RatioBaseline(Baseline):
    """A baseline that reweights the reference's losses by a density ratio on the outputs."""

    def __init__(
        self,
        estimator: Any = None,
        *,
        loss: Any = "auto",
        ratio: RatioNet | None = None,
        cv: Any = 5,
        device: Any = "auto",
        random_state: Seed = None,
    ) -> None:
        super().__init__(estimator, cv=cv, random_state=random_state)
        self.loss = loss
        self.ratio = ratio
        self.device = device

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_ratio(self.ratio)

    def _density_ratio(self, reference: Sample, batch: Sample) -> Array:
        summary = OutputSummary(reference.outputs, self._scorers.seed)
        net = settle_ratio(self.ratio, self.device, self._scorers.seed)
        drawn = [(side, draw(np.arange(len(side)), DIAGNOSIS_ROWS, self._scorers.seed)) for side in (reference, batch)]
        before, after = (Pool(summary(side.outputs), rows, rows) for side, rows in drawn)  # the estimator's own rows
        return np.exp(cross_fit(net, before, [after], [before.values.shape[1]])[0][0].on_reference)


class HDR(RatioBaseline):
    """The paper's ablation: ``mean(|r - 1| * loss)`` over the reference, which is I-Div with v = 1.

    The density ratio r is that of ``IDiv(variant="exact")``.

    Parameters
    ----------
    estimator, loss, ratio, cv, device, random_state
        As in :class:`~sklearn_idiv.DiscrepancyEstimator`.
    """

    def _compare(self, reference: Sample, batch: Sample) -> float:
        return i_divergence(self._density_ratio(reference, batch), self._loss(reference.outputs, reference.targets))


class IDiv(RatioBaseline):
    """The paper's statistic alone: ``mean(|r v - 1| * loss)`` over the reference (Zhao et al. 2024).

    It only reweights the reference's losses, so it does not grow with the harm once a batch leaves the reference's
    support. :class:`~sklearn_idiv.DiscrepancyEstimator` does.

    Parameters
    ----------
    estimator, cv, device, random_state
        As in :class:`~sklearn_idiv.DiscrepancyEstimator`.
    variant : {"exact", "published"}, default="exact"
        ``"exact"`` uses :class:`~sklearn_idiv.RatioNet` and :func:`~sklearn_idiv.likelihood_ratio`. ``"published"``
        is the printed procedure: an adapter on the logits, trained on equation 13 with a weight of 1 for 10 epochs
        of Adam, then equation 17, rescaled to [0.5, 1.5]. We chose to centre each row's logits, since
        probabilities fix them only up to a constant, and to take 128 rows from each side in a step.
    loss : str or callable, default="auto"
        As in :class:`~sklearn_idiv.DiscrepancyEstimator`, but ``"auto"`` is a classifier's log loss in the
        published variant.
    ratio : RatioNet, optional
        The exact variant's network.
    gamma : float, default=1.0
        The weight in the likelihood ratio's objective.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        variant: str = "exact",
        loss: Any = "auto",
        ratio: RatioNet | None = None,
        gamma: float = 1.0,
        cv: Any = 5,
        device: Any = "auto",
        random_state: Seed = None,
    ) -> None:
        super().__init__(estimator, loss=loss, ratio=ratio, cv=cv, device=device, random_state=random_state)
        self.variant = variant
        self.gamma = gamma

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("variant", self.variant, ["exact", "published"])
        check_between("gamma", self.gamma)
        if self.variant == "published" and self.ratio is not None:
            raise ValueError("ratio has no effect with variant='published', which has its own network.")

    def _requested_loss(self, *, regression: bool) -> Any:
        return "log_loss" if self.variant == "published" and self.loss == "auto" and not regression else self.loss

    def _compare(self, reference: Sample, batch: Sample) -> float:
        if self.variant == "exact":
            r = self._density_ratio(reference, batch)
            v = likelihood_ratio(r, self.gamma)
        else:
            from sklearn_idiv.baselines._networks import published_ratio

            logits = OutputSummary(reference.outputs, self._scorers.seed).raw
            r = published_ratio(
                logits(reference.outputs), logits(batch.outputs), resolve_device(self.device), self._scorers.seed
            )
            v = published_likelihood_ratio(r, self.gamma)
        return i_divergence(r * v, self._loss(reference.outputs, reference.targets))


def published_likelihood_ratio(r: Array, gamma: float) -> Array:
    """Apply the paper's equation 17, and rescale the result to [0.5, 1.5] as the authors' script does."""
    inverse = gamma * r**2 / np.where(gamma * r == 1, 1e-12, gamma * r - 1)
    v = inverse.mean() / inverse
    return 0.5 + (v - v.min()) / np.ptp(v) if np.ptp(v) > 0 else np.ones(len(v))
