"""How well a discrepancy tells two distributions from one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.utils import gen_even_slices
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from sklearn_idiv._inputs.parameters import check_count, draw_seed
from sklearn_idiv._model.estimator import ReferenceEstimator
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._model.threads import one_blas_thread
from sklearn_idiv._saving.format import Saved
from sklearn_idiv._typing import Array, Rows, Seed

PROGRESS_STEPS = 20


@dataclass(frozen=True, eq=False)
class PairScores(Saved):
    """The result of :func:`pair_auroc`.

    Attributes
    ----------
    auroc, aupr : float
        In [0, 1], with cross-distribution pairs as the positive class.
    same_scores, cross_scores : ndarray of shape (n_pairs,)
        The discrepancy of each same-distribution pair and of each cross-distribution pair.
    """

    auroc: float
    aupr: float
    same_scores: Array
    cross_scores: Array


@one_blas_thread
def _score_pairs(method: ReferenceEstimator, other: Sample, pairs: list[tuple[Array, Array, bool]]) -> list[float]:
    pool = method._sample
    return [float(method._compare(pool.take(one), (other if cross else pool).take(two))) for one, two, cross in pairs]


def pair_auroc(
    method: Any,
    X: Rows,
    y: Any,
    X_other: Rows,
    *,
    size: int = 1000,
    n_pairs: int = 100,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> PairScores:
    """Score pairs of subsets from one distribution against pairs from two.

    A same-distribution pair is two disjoint subsets of ``X``. A cross-distribution pair is a subset of ``X`` and one
    of ``X_other``. Different pairs may share rows. The model runs once over each pool.

    Parameters
    ----------
    method : DiscrepancyEstimator or baseline
        It is cloned and fitted on the whole of ``X``.
    X, y : rows and labels
        The reference pool, of at least ``2 * size`` rows.
    X_other : rows
        The other pool, of at least ``size`` rows. With pools not far above these sizes, chance differences between
        them recur in every pair and push the AUROC away from 0.5.
    size : int, default=1000
        Rows in each subset.
    n_pairs : int, default=100
        Pairs of each kind.
    random_state : int or RandomState, optional
        Fixes the subsets, and the method if it has no seed of its own.
    n_jobs : int, optional
        Parallel jobs, through joblib.
    verbose : int, default=0
        If positive, show a progress bar on long work.

    Returns
    -------
    PairScores
    """
    if not isinstance(method, ReferenceEstimator):
        raise ValueError(f"method must be a DiscrepancyEstimator or one of sklearn_idiv.baselines; got {method!r}.")
    check_count("size", size, 2)
    check_count("n_pairs", n_pairs)
    seed = draw_seed(random_state)
    fitted = (
        clone(method).set_params(random_state=seed if method.random_state is None else method.random_state).fit(X, y)
    )
    pool, other = fitted._sample, fitted._observe(X_other)
    if len(pool) < 2 * size or len(other) < size:
        raise ValueError(
            f"size={size} needs {2 * size} rows in X and {size} in X_other; they have {len(pool)} and {len(other)}."
        )
    rng, is_cross = np.random.default_rng(seed), np.arange(2 * n_pairs) >= n_pairs

    def draw(cross: bool) -> tuple[Array, Array, bool]:
        first, second = np.split(rng.choice(len(pool), 2 * size, replace=False), 2)
        return first, rng.choice(len(other), size, replace=False) if cross else second, cross

    # Each task carries the method to its worker, so there is one a worker unless a progress bar should move.
    pairs, count = list(map(draw, is_cross.tolist())), PROGRESS_STEPS if verbose else effective_n_jobs(n_jobs)
    tasks = tqdm(list(gen_even_slices(len(pairs), count)), desc="pairs", delay=1, disable=not verbose)
    scores = np.concatenate(Parallel(n_jobs)(delayed(_score_pairs)(fitted, other, pairs[part]) for part in tasks))
    return PairScores(
        float(roc_auc_score(is_cross, scores)),
        float(average_precision_score(is_cross, scores)),
        scores[~is_cross],
        scores[is_cross],
    )
