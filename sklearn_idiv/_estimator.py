"""DiscrepancyEstimator: the wiring between the model, the reference and the report."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils import ClassifierTags, RegressorTags, Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._explain.importance import Importance, Source
from sklearn_idiv._inputs.grouping import split_segments
from sklearn_idiv._inputs.labels import as_groups
from sklearn_idiv._inputs.parameters import check_between
from sklearn_idiv._inputs.rows import as_rows, is_stream, is_table
from sklearn_idiv._inputs.weights import check_length, read_weights
from sklearn_idiv._model.columns import pipeline_schema
from sklearn_idiv._model.estimator import ReferenceEstimator
from sklearn_idiv._model.guards import leak_doubts
from sklearn_idiv._model.networks import TorchAdapter
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._model.running import last_step, unwrap
from sklearn_idiv._model.sharing import all_or_nothing
from sklearn_idiv._model.threads import one_blas_thread
from sklearn_idiv._ratio.estimator import RatioNet, check_ratio, settle_ratio
from sklearn_idiv._results.assessing import Context, Learnt, Observed, Settings, diagnose
from sklearn_idiv._results.assessment import Assessment
from sklearn_idiv._results.batches import assess_batches
from sklearn_idiv._results.limits import Limits
from sklearn_idiv._results.segments import Segment, Segments
from sklearn_idiv._results.series import AssessmentSeries
from sklearn_idiv._results.verdict import auto_tolerance
from sklearn_idiv._stats.significance import design_effect
from sklearn_idiv._typing import Array, Rows, Seed


def _model_has(method: str) -> Any:
    return available_if(
        lambda self: self.estimator is None or hasattr(getattr(self, "estimator_", self.estimator), method)
    )


class DiscrepancyEstimator(ReferenceEstimator):
    """Tell whether a model still applies to an unlabelled batch, how much worse it is, and why.

    ``fit`` takes the reference: labelled rows. :meth:`assess` then takes any batch.

    Parameters
    ----------
    estimator : classifier or regressor, optional
        An untrained model is cross-fitted. A ``FrozenEstimator``, a :class:`TorchClassifier` or another adapter is
        used as it is, and the reference must be rows that it was not trained on. The default is a logistic
        regression with the preprocessing that the rows need.
    loss : str or callable, default="auto"
        ``"auto"`` is ``"zero_one"`` for classifiers and ``"absolute_error"`` for regressors. Also ``"log_loss"``,
        ``"brier"``, ``"squared_error"``, or a function of true and predicted labels that returns one non-negative
        loss a row.
    feature_extractor : "auto", None, transformer or torch module, default="auto"
        The frozen features that the diagnosis reads. ``"auto"`` is a table's columns, a torch model's penultimate
        layer or a text pipeline's own features. With ``None`` only the outputs are read, and nothing of the inputs
        is kept.
    ratio : RatioNet, optional
        The settings of the density-ratio networks.
    gamma : float, default=1.0
        The weight in :func:`likelihood_ratio`. It affects ``i_divergence`` and ``error_bound``.
    tolerance : float or "auto", default="auto"
        The accepted rise in risk, in units of the loss. For the error rate, ``"auto"`` is 0.05, and less for a rare
        class: half the error of always predicting the commonest class, or a fifth of the reference risk if that is
        more. For other losses it is a fifth of the reference risk.
    metrics : "auto", None, list or dict, default="auto"
        Metrics that the verdict also answers for: whatever :meth:`Assessment.metric` takes, as a list or as a mapping
        to each one's tolerance. ``"auto"``, alone or in the list, guards a rare class: its recall, and its ROC AUC's
        lead over chance, may each fall by half.
    confidence : float, default=0.9
        The level of the interval and of ``error_bound``.
    cv : int or splitter, default=5
        How an untrained model is cross-fitted. An integer shuffles, stratifies classifiers and honours ``groups``.
    device : str or torch.device, default="auto"
        Where the backbone and the ratio networks run. ``"auto"`` is CUDA when it is there.
    n_jobs : int, optional
        Parallel jobs, for the folds and for :meth:`assess_many`.
    verbose : int, default=0
        If positive, show progress bars on long work.
    random_state : int or RandomState, optional
        Fixes the folds, the networks and any ``random_state`` that an untrained model leaves open. Once fitted, the
        estimator gives the same batch the same answer in any case.

    Attributes
    ----------
    estimator_ : estimator
        The frozen model, or the model refitted on the whole reference. Only the ``predict`` methods use a refit.
    reference_risk_ : float
        The held-out risk on the reference.
    tolerance_ : float
        The tolerance in force.
    classes_ : ndarray of shape (n_classes,)
        A classifier's classes.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> idiv = DiscrepancyEstimator(random_state=0).fit(X[::2], y[::2])
    >>> idiv.assess(X[1::2]).verdict
    'applies'
    >>> idiv.assess(X[1::2] * 2).verdict
    'degraded'
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        estimator: Any = None,
        *,
        loss: Any = "auto",
        feature_extractor: Any = "auto",
        ratio: RatioNet | None = None,
        gamma: float = 1.0,
        tolerance: float | str = "auto",
        metrics: Any = "auto",
        confidence: float = 0.9,
        cv: Any = 5,
        device: Any = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.feature_extractor = feature_extractor
        self.ratio = ratio
        self.gamma = gamma
        self.tolerance = tolerance
        self.metrics = metrics
        self.confidence = confidence
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Rows, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Run the model over the reference and learn what its outputs mean.

        Parameters
        ----------
        X : rows
            Whatever the model accepts.
        y : array-like of shape (n_rows,)
            The labels. For a torch model, a ``Dataset`` or ``DataLoader`` whose items end in a label brings its own,
            as does a folder with a subfolder for each class.
        groups : array-like of shape (n_rows,), optional
            Rows that depend on each other, such as one patient's. They stay in one fold, and count for less. A
            few large groups are taken to be periods or sites, and the drift between them widens the interval.
        sample_weight : array-like of shape (n_rows,) or column name, optional
            How many rows each stands for, or what is at stake in it. An untrained model is trained with them. A column
            that is named here is no feature, unless the model was trained on it or names it.

        Returns
        -------
        self
        """
        groups = as_groups(groups)
        with all_or_nothing(self):
            self._fit_reference(X, y, groups, sample_weight)
            measures = self._loss(self._sample.outputs, self._sample.targets), self._sample.outputs.predicted
            self._dependence = 1.0 if groups is None else max(design_effect(values, groups) for values in measures)
            self._reference = self._learn(self._sample)
            self._settled: tuple[Any, Limits] | None = None
            self._limits()
            self._reference.baseline  # noqa: B018 (it is learnt now, unless the estimator is loaded from a file)
        return self

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_settings()

    def _check_settings(self) -> None:
        check_between("gamma", self.gamma)
        check_between("confidence", self.confidence, 0, 1)
        if self.tolerance != "auto":
            check_between("tolerance", self.tolerance, closed=True)
        check_ratio(self.ratio)

    def _learn(self, sample: Sample) -> Learnt:
        features = self._scorers.features
        categorical = np.zeros(sample.features.shape[1], bool)
        categorical[: len(features.levels)] = [levels is not None for levels in features.levels]
        source = Source(sample, categorical, self._dependence, self._scorers.seed, features.projection is not None)
        return Learnt(ReferenceLosses(source, self._loss))

    def _learnt(self) -> Learnt:
        self._check_fitted()
        return self._reference

    @property
    def tolerance_(self) -> float:
        """The tolerance in force."""
        return self._tolerance(self._learnt().losses.risk)

    def _tolerance(self, risk: float) -> float:
        """Give the tolerance on the reference, or on a part of it with this risk."""
        tolerance = auto_tolerance(self._learnt().losses, risk) if self.tolerance == "auto" else float(self.tolerance)
        return min(tolerance, self._loss.ceiling - risk)  # so that the limit is one that the loss can reach

    def _limits(self) -> Limits:
        """Settle the limits, and do so again whenever `set_params` has changed what they follow from."""
        parameters, learnt = (self.metrics, self.tolerance, self.confidence), self._learnt()
        if self._settled is None or self._settled[0] != parameters:
            limits = Limits(self._loss, learnt.losses.risk, self.tolerance_, float(self.confidence))
            self._settled = tuple(map(copy, parameters)), limits.monitoring(self.metrics, learnt.sample)
        return self._settled[1]

    def _settings(self) -> Settings:
        ratio, recipe = settle_ratio(self.ratio, self.device, self._scorers.seed), self._scorers.features
        columns = self._scorers.input_names if recipe.source == "columns" else []
        features = [columns[position] for position in recipe.positions] if columns else []
        guarded, frozen = bool(self._limits().metrics), len(self._scorers.models) == 1
        return Settings(ratio, self.gamma, float(self.confidence), guarded, frozen, columns, features)

    def _snapshot(self) -> Self:
        """Give a twin that shares everything that was learnt, and that a later `fit` or `set_params` leaves alone."""
        twin = type(self).__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def _compare(self, reference: Sample, batch: Sample) -> float:
        learnt = self._learn(reference)
        ((state, diagnosis),) = diagnose(learnt, [(batch, Context())], self._settings())
        limits = Limits(self._loss, learnt.losses.risk, 0.0, float(self.confidence))
        return Assessment._of(state, learnt.baseline, limits, diagnosis).discrepancy

    def _observed(self, batches: Sequence[Rows], sample_weights: Sequence[Any]) -> list[Observed]:
        """Run the model over some batches, and note what else is known about each."""
        self._check_fitted()
        weights = list(map(read_weights, sample_weights, batches))
        tables, dtypes = zip(*map(self._conform, batches), strict=True)
        self._check_settings()  # set_params may have changed them since fit
        inputs = list(map(self._scorers.inputs, tables))
        contexts = [
            Context(self._scorers.changes(table, changed), _images(self.estimator_, X))
            for X, table, changed in zip(tables, inputs, dtypes, strict=True)
        ]
        samples = self._scorers.observe_many(tables, inputs)
        for sample, own in zip(samples, weights, strict=True):
            check_length(own, len(sample), "batch")
        return [
            (replace(one, weights=own), context) for one, own, context in zip(samples, weights, contexts, strict=True)
        ]

    @one_blas_thread
    def _assessed(self, batches: list[Observed]) -> list[Assessment]:
        learnt, limits = self._learnt(), self._limits()
        return [
            Assessment._of(state, learnt.baseline, limits, diagnosis, _images=context.images)
            for (state, diagnosis), (_, context) in zip(
                diagnose(learnt, batches, self._settings()), batches, strict=True
            )
        ]

    def assess(self, X: Rows, *, sample_weight: Any = None) -> Assessment:
        """Assess a batch. This changes no state.

        Parameters
        ----------
        X : rows
            Unlabelled rows, in the reference's form. A frame may have its columns in any order, further
            columns and other dtypes: the model gets the reference's.
        sample_weight : array-like of shape (n_rows,) or column name, optional
            How many rows each stands for, or what is at stake in it. Every figure is then weighted.

        Returns
        -------
        Assessment
        """
        return self._assessed(self._observed([X], [sample_weight]))[0]

    def assess_many(self, X: Any, by: Any = None, *, sample_weight: Any = None) -> AssessmentSeries:
        """Assess many batches, in parallel through joblib. Each answer equals :meth:`assess` on that batch.

        Parameters
        ----------
        X : rows, or an iterable of batches
            Without ``by``, an iterable or a mapping of batches. They are read as they are needed and not kept.
        by : column name, list of them, array-like, period or int, optional
            How to split ``X``. A column is removed first if the reference lacks it. An array gives each row's
            group, by position. An integer is a chunk size. A period is ``"hour"``, ``"day"``, ``"week"``,
            ``"month"``, ``"quarter"``, ``"year"`` or a pandas alias such as ``"M"``, and applies to the datetime
            index or the only datetime column; ``("column", "month")`` and ``pandas.Grouper`` name the column. A
            list of columns or periods gives a batch for each combination, with a tuple as its key.
        sample_weight : column name or array-like, optional
            As in :meth:`assess`. Without ``by``, a column name, or a list or a mapping with an array for each batch.

        Returns
        -------
        AssessmentSeries
            In the sorted order of the groups, with the rows whose group is missing last.
        """
        check_is_fitted(self)
        return assess_batches(self, X, by, sample_weight, self._scorers.schema, self.n_jobs, self.verbose)

    def assess_segments(
        self, X: Rows, by: Any, *, reference_by: Any = None, sample_weight: Any = None
    ) -> AssessmentSeries:
        """Judge each segment of a batch, such as a region, against the same segment of the reference.

        Each segment is assessed by itself, so what happens to one does not change another's result. Those with under
        50 rows share a diagnosis, and are "uncertain".

        Parameters
        ----------
        X : rows
            The batch.
        by : column name, list of them, or array-like
            The columns whose values name the segments, or each row's segment.
        reference_by : array-like or data frame, optional
            Each reference row's segment. It is needed unless ``by`` names columns that the reference had.
        sample_weight : array-like of shape (n_rows,) or column name, optional
            As in :meth:`assess`. A segment whose rows all have the weight 0 is left out.

        Returns
        -------
        AssessmentSeries
            In the sorted order of the segments. Each result's ``reference_risk`` is that of its segment. For
            ``column_changes``, call :meth:`assess`.
        """
        learnt, X = self._learnt(), as_rows(X, "batch")
        if is_stream(X):
            raise ValueError("A DataLoader or an IterableDataset cannot be split by `by`. Pass an indexable Dataset.")
        weights, (cast, _) = read_weights(sample_weight, X), self._conform(X)
        found = split_segments(X, cast, by, reference_by, self._scorers.segments, len(self._sample))
        ((batch, _),) = self._observed([cast], [weights])
        counted = self._sample.row_weights > 0
        parts = [
            Segment(key, rows, known[counted[known]]) for key, rows, known in found if batch.row_weights[rows].any()
        ]
        with one_blas_thread:
            return Segments(parts, learnt, batch, self._settings(), self._limits(), self._tolerance).assess()

    def weights_of(self, result: Assessment) -> Array:
        """Return the :attr:`Assessment.weights` of one of this estimator's results, even if it was loaded from a file.

        A saved result holds only a recipe for them if the reference has over 4,000 rows.
        """
        recipe, source = result._diagnosis.importance, self._learnt().losses.source
        if not (isinstance(recipe, Importance) and isinstance(recipe.source, str)):
            return result.weights
        if recipe.source != source.digest:
            raise ValueError("This result was not made from this estimator's whole reference.")
        return replace(recipe, source=source)()

    def discrepancy(self, X: Rows, *, sample_weight: Any = None) -> float:
        """Return the batch's discrepancy, in units of the loss. 0 means that the model sees no difference."""
        return self.assess(X, sample_weight=sample_weight).discrepancy

    def score(self, X: Rows, y: Any = None, sample_weight: Any = None) -> float:
        """Return ``-(reference_risk_ + discrepancy(X))``, minus I-Div's upper estimate of the batch's risk.

        ``y`` is ignored. Use it to choose models; do not tune ``ratio`` or ``gamma`` by it, since a network that
        sees nothing would win.
        """
        return -(self.discrepancy(X, sample_weight=sample_weight) + self.reference_risk_)

    def predict(self, X: Rows) -> Array:
        """Return the model's predictions."""
        X, _ = self._conform(X)
        return self.estimator_.predict(X)

    @_model_has("predict_proba")
    def predict_proba(self, X: Rows) -> Array:
        """Return the model's probabilities."""
        X, _ = self._conform(X)
        return self.estimator_.predict_proba(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        known = hasattr(self.estimator, "__sklearn_tags__")
        if known and is_regressor(self.estimator):
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags(poor_score=True)
            return tags
        inner = (get_tags(self.estimator).classifier_tags if known else None) or ClassifierTags()
        tags.estimator_type = "classifier"
        tags.classifier_tags = ClassifierTags(poor_score=inner.poor_score, multi_class=inner.multi_class)
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "_reference": None, "_settled": None} if "_reference" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_reference" in state:
            self._reference = self._learn(self._sample)


def _images(model: Any, X: Rows) -> Rows:
    """Give the rows if a report can show them: they go to a torch module, and are neither a table nor a stream."""
    steps, final = unwrap(model)
    return X if isinstance((steps or [final])[0], TorchAdapter) and not (is_stream(X) or is_table(X)) else None


def assess(pipeline: Any, X: Rows, *, sample_weight: Any = None) -> Assessment:
    """Assess a batch with a fitted ``Pipeline`` or search that ends in a :class:`DiscrepancyEstimator`.

    ``pipeline[-1].assess(X)`` would skip the preprocessing.

    Parameters
    ----------
    pipeline : estimator
        The fitted pipeline, search or estimator.
    X : rows
        The batch, as the pipeline's first step takes it.
    sample_weight : array-like of shape (n_rows,) or column name, optional
        As in :meth:`DiscrepancyEstimator.assess`.

    Returns
    -------
    Assessment
    """
    check_is_fitted(pipeline)
    steps, final = unwrap(pipeline)
    if not isinstance(final, DiscrepancyEstimator):
        raise ValueError(f"pipeline must end in a DiscrepancyEstimator; it ends in {type(final).__name__}.")
    weights = read_weights(sample_weight, X)
    X, _ = pipeline_schema(steps, X).conform(X, "the pipeline")
    ((batch, context),) = final._observed([last_step(pipeline, X)[1]], [weights])
    images = _images(pipeline, X) if steps else context.images
    return final._assessed([(batch, replace(context, images=images, doubts=leak_doubts(steps)))])[0]
