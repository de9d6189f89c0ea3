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
from sklearn_idiv._explain.importance import Source
from sklearn_idiv._inputs.grouping import split_segments
from sklearn_idiv._inputs.labels import as_groups
from sklearn_idiv._inputs.parameters import check_between
from sklearn_idiv._inputs.rows import as_rows, is_stream, is_table
from sklearn_idiv._model.columns import pipeline_schema
from sklearn_idiv._model.estimator import ReferenceEstimator
from sklearn_idiv._model.guards import leak_doubts
from sklearn_idiv._model.networks import TorchAdapter
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._model.running import last_step, unwrap
from sklearn_idiv._model.sharing import all_or_nothing
from sklearn_idiv._model.threads import one_blas_thread
from sklearn_idiv._ratio.estimator import RatioNet, check_ratio, settle_ratio
from sklearn_idiv._results.assessing import Context, Observed, Settings, build_assessments
from sklearn_idiv._results.assessment import Assessment
from sklearn_idiv._results.batches import assess_batches
from sklearn_idiv._results.segments import Segment, Segments
from sklearn_idiv._results.series import AssessmentSeries
from sklearn_idiv._results.verdict import AUTO_SHARE, auto_tolerance
from sklearn_idiv._results.watched import Watch, choose_watches
from sklearn_idiv._saving.format1 import estimator_from_format_1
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

    # Pipeline.score routes sample_weight to its last step even when there is none.
    __metadata_request__score: ClassVar = {"sample_weight": None}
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

    def fit(self, X: Rows, y: Any = None, groups: Any = None, **unsupported: Any) -> Self:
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
        **unsupported
            Refused, ``sample_weight`` among them.

        Returns
        -------
        self
        """
        _refuse(unsupported)
        groups = as_groups(groups)
        with all_or_nothing(self):
            self._fit_reference(X, y, groups)
            measures = self._loss(self._sample.outputs, self._sample.targets), self._sample.outputs.predicted
            self._dependence = 1.0 if groups is None else max(design_effect(values, groups) for values in measures)
            self._reference = self._learn(self._sample)
            self._watched: tuple[Any, list[Watch]] | None = None
            self._watches()
            self._reference.reference  # noqa: B018 (it is learnt now, unless the estimator is loaded from a file)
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

    def _learn(self, sample: Sample) -> ReferenceLosses:
        features = self._scorers.features
        categorical = np.zeros(sample.features.shape[1], bool)
        categorical[: len(features.levels)] = [levels is not None for levels in features.levels]
        source = Source(sample, categorical, self._dependence, self._scorers.seed, features.projection is not None)
        return ReferenceLosses(source, self._loss)

    def _learnt(self) -> ReferenceLosses:
        self._check_fitted()
        return self._reference

    @property
    def tolerance_(self) -> float:
        """The tolerance in force."""
        return self._tolerance(self._learnt())

    def _tolerance(self, losses: ReferenceLosses) -> float:
        tolerance = auto_tolerance(losses) if self.tolerance == "auto" else float(self.tolerance)
        return min(tolerance, losses.loss.ceiling - losses.risk)  # so that the limit is one that the loss can reach

    def _watches(self) -> list[Watch]:
        if self._watched is None or self._watched[0] != self.metrics:
            self._watched = copy(self.metrics), choose_watches(self.metrics, self._loss.classes, self._learnt().known)
        return self._watched[1]

    @one_blas_thread
    def _build(self, losses: ReferenceLosses, batches: list[Observed], watches: list[Watch]) -> list[Assessment]:
        ratio, recipe = settle_ratio(self.ratio, self.device, self._scorers.seed), self._scorers.features
        columns = self._scorers.input_names if recipe.source == "columns" else []
        features = [columns[position] for position in recipe.positions] if columns else []
        frozen, tolerance = len(self._scorers.models) == 1, self._tolerance(losses)
        settings = Settings(ratio, self.gamma, tolerance, float(self.confidence), watches, frozen, columns, features)
        return build_assessments(losses, batches, settings)

    def _compare(self, reference: Sample, batch: Sample) -> float:
        return self._build(self._learn(reference), [(batch, Context())], [])[0].discrepancy

    def _observed(self, batches: Sequence[Rows]) -> list[Observed]:
        """Run the model over some batches, and note what else is known about each."""
        tables, dtypes = zip(*map(self._conform, batches), strict=True)
        self._check_settings()  # set_params may have changed them since fit
        inputs = list(map(self._scorers.inputs, tables))
        contexts = [
            Context(self._scorers.changes(table, changed), _images(self.estimator_, X))
            for X, table, changed in zip(tables, inputs, dtypes, strict=True)
        ]
        return list(zip(self._scorers.observe_many(tables, inputs), contexts, strict=True))

    def _assessed(self, batches: list[Observed]) -> list[Assessment]:
        return self._build(self._learnt(), batches, self._watches())

    def assess(self, X: Rows) -> Assessment:
        """Assess a batch. This changes no state.

        Parameters
        ----------
        X : rows
            Unlabelled rows, in the reference's form. A frame may have its columns in any order, further
            columns and other dtypes: the model gets the reference's.

        Returns
        -------
        Assessment
        """
        return self._assessed(self._observed([X]))[0]

    def assess_many(self, X: Any, by: Any = None) -> AssessmentSeries:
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

        Returns
        -------
        AssessmentSeries
            In the sorted order of the groups, with the rows whose group is missing last.
        """
        check_is_fitted(self)
        return assess_batches(self, X, by, self._scorers.schema, self.n_jobs, self.verbose)

    def assess_segments(self, X: Rows, by: Any, *, reference_by: Any = None) -> AssessmentSeries:
        """Judge each segment of a batch, such as a region, against the same segment of the reference.

        A segment whose rows have changed in its own way gets its own diagnosis, and the others share one. That test,
        and the verdict "degraded", allow for the number of segments.

        Parameters
        ----------
        X : rows
            The batch.
        by : column name, list of them, or array-like
            The columns whose values name the segments, or each row's segment.
        reference_by : array-like or data frame, optional
            Each reference row's segment. It is needed unless ``by`` names columns that the reference had.

        Returns
        -------
        AssessmentSeries
            In the sorted order of the segments. Each result's ``reference_risk`` is that of its segment. For
            ``column_changes``, call :meth:`assess`.
        """
        losses, X = self._learnt(), as_rows(X, "batch")
        if is_stream(X):
            raise ValueError("A DataLoader or an IterableDataset cannot be split by `by`. Pass an indexable Dataset.")
        parts = split_segments(X, by, reference_by, self._scorers.segments, len(self._sample))
        ((batch, _),) = self._observed([X])

        def diagnose(known: Array | None, rows: Array) -> Assessment:
            against = losses if known is None else self._learn(self._sample.take(known))
            return self._build(against, [(batch.take(rows), Context())], self._watches())[0]

        def tolerance(risk: float) -> float:
            # The error rate's default does not depend on the risk, and every other loss's is a share of it.
            grows = self.tolerance == "auto" and losses.loss.name != "zero_one"
            return min(AUTO_SHARE * risk if grows else self._tolerance(losses), losses.loss.ceiling - risk)

        with one_blas_thread:
            return Segments(
                [Segment(*part) for part in parts], losses, batch, self.confidence, diagnose, tolerance
            ).assess()

    def discrepancy(self, X: Rows) -> float:
        """Return the batch's discrepancy, in units of the loss. 0 means that the model sees no difference."""
        return self.assess(X).discrepancy

    def score(self, X: Rows, y: Any = None, **unsupported: Any) -> float:
        """Return ``-(reference_risk_ + discrepancy(X))``, minus I-Div's upper estimate of the batch's risk.

        ``y`` is ignored. Use it to choose models; do not tune ``ratio`` or ``gamma`` by it, since a network that
        sees nothing would win.
        """
        _refuse(unsupported)
        return -(self.discrepancy(X) + self.reference_risk_)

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
        return {**state, "_reference": None, "_watched": None} if "_reference" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_reference" in state:
            self._reference = self._learn(self._sample)

    @staticmethod
    def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
        return (
            estimator_from_format_1(state) | {"metrics": "auto"} | ({"_watched": None} if "_reference" in state else {})
        )


def _images(model: Any, X: Rows) -> Rows:
    """Give the rows if a report can show them: they go to a torch module, and are neither a table nor a stream."""
    steps, final = unwrap(model)
    return X if isinstance((steps or [final])[0], TorchAdapter) and not (is_stream(X) or is_table(X)) else None


def _refuse(parameters: dict[str, Any]) -> None:
    if given := [name for name, value in parameters.items() if value is not None]:
        raise ValueError(f"DiscrepancyEstimator does not support {', '.join(given)}: every row counts once.")


def assess(pipeline: Any, X: Rows) -> Assessment:
    """Assess a batch with a fitted ``Pipeline`` or search that ends in a :class:`DiscrepancyEstimator`.

    ``pipeline[-1].assess(X)`` would skip the preprocessing.

    Parameters
    ----------
    pipeline : estimator
        The fitted pipeline, search or estimator.
    X : rows
        The batch, as the pipeline's first step takes it.

    Returns
    -------
    Assessment
    """
    check_is_fitted(pipeline)
    steps, final = unwrap(pipeline)
    if not isinstance(final, DiscrepancyEstimator):
        raise ValueError(f"pipeline must end in a DiscrepancyEstimator; it ends in {type(final).__name__}.")
    X, _ = pipeline_schema(steps, X).conform(X, "the pipeline")
    ((batch, context),) = final._observed([last_step(pipeline, X)[1]])
    images = _images(pipeline, X) if steps else context.images
    return final._assessed([(batch, replace(context, images=images, doubts=leak_doubts(steps)))])[0]
