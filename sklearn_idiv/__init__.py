"""Tell whether a model still applies to new, unlabelled data, how much worse it is, and why."""

from sklearn_idiv._estimator import DiscrepancyEstimator, assess
from sklearn_idiv._model.networks import FrozenFeatures, TorchClassifier, TorchRegressor
from sklearn_idiv._model.precomputed import PrecomputedClassifier, PrecomputedRegressor
from sklearn_idiv._monitor.monitor import Monitor
from sklearn_idiv._ratio.divergence import likelihood_ratio
from sklearn_idiv._ratio.estimator import RatioNet
from sklearn_idiv._results.alarm import Alarm
from sklearn_idiv._results.assessment import Assessment
from sklearn_idiv._results.judgement import MetricEstimate
from sklearn_idiv._results.plots import AssessmentDisplay
from sklearn_idiv._results.series import AssessmentSeries
from sklearn_idiv._results.series_plot import MonitorDisplay
from sklearn_idiv._scorer import TargetScorer, make_target_scorer

__version__ = "0.2.0"

__all__ = [
    "Alarm",
    "Assessment",
    "AssessmentDisplay",
    "AssessmentSeries",
    "DiscrepancyEstimator",
    "FrozenFeatures",
    "MetricEstimate",
    "Monitor",
    "MonitorDisplay",
    "PrecomputedClassifier",
    "PrecomputedRegressor",
    "RatioNet",
    "TargetScorer",
    "TorchClassifier",
    "TorchRegressor",
    "assess",
    "likelihood_ratio",
    "make_target_scorer",
]
