"""Explanation: the same classes in other proportions."""

from collections.abc import Iterator

import numpy as np

from sklearn_idiv._explain.comparison import Comparison
from sklearn_idiv._explain.explanation import Explanation
from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._explain.reference import Reference, learnt
from sklearn_idiv._stats.arrays import TINY, total_variance
from sklearn_idiv._stats.label_shift import reweight
from sklearn_idiv._stats.significance import chi_square_z, mean_test
from sklearn_idiv._stats.weighting import moments

# A fault hits no more columns than this.
FEW_COLUMNS = 4


def explain(comparison: Comparison) -> Iterator[Explanation]:
    """Move the probabilities to the shares that EM finds, and test whether those alone account for the inputs."""
    reference, batch = comparison.reference, comparison.batch
    if reference.regression:
        return
    old, new, noise = reference.shares, comparison.class_shares, comparison.mean_variance()
    ratio = new / old
    weights = ratio[reference.view.sample.targets]
    weighted, plain = moments(reference.view.inputs, weights), reference.view.moments
    covariance, weighted_noise = (plain.covariance + weighted.covariance) / 2, comparison.mean_variance(weights)
    misfit_z, misfit = mean_test(batch.moments.mean - weighted.mean, covariance, weighted_noise)
    whole_z, whole = mean_test(batch.moments.mean - plain.mean, covariance, noise)
    resolution = _resolution(reference)
    statistics = {
        "mix_gain_z": chi_square_z(
            2 * np.log(batch.proba @ ratio.astype(batch.proba.dtype)).mean() / noise, len(old) - 1
        ),
        "mix_move": np.abs(new - old).sum() / 2,
        "mix_misfit_z": misfit_z,
        "mix_misfit_share": (misfit + weighted_noise) / (whole + weighted_noise),
        "mix_z_gain": whole_z - misfit_z,
        "resolution": resolution,
    }
    yield Explanation(
        "class_mix",
        lambda view: Predictive.of_classes(reweight(view.proba, ratio)),
        statistics,
        ratio[reference.labelled.sample.targets],
        share_variance=1 / (1 + resolution / (noise * (1 - resolution) + TINY)),
        # Under a backbone, a batch of a few classes from a new source can look just like one that defeats the model.
        # Either moves many columns, as a fault does not.
        fits=reference.embedding and statistics["mix_move"] > 1 / 2 and len(comparison.columns.moved) > FEW_COLUMNS,
    )


@learnt
def _resolution(reference: Reference) -> float:
    """Give the share of the labels' variance that the probabilities explain. New shares are known only that far."""
    unexplained = 1 - reference.shares @ reference.shares + TINY
    return float(np.clip(total_variance(reference.view.proba) / unexplained, TINY, 1))
