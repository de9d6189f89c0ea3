"""The classifier that `estimator=None` stands for."""

from typing import Any

from scipy import sparse
from sklearn import get_config
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, OneHotEncoder, StandardScaler
from sklearn.utils.validation import has_fit_parameter

from sklearn_idiv._inputs.dtypes import ColumnType
from sklearn_idiv._inputs.rows import as_frame, is_text
from sklearn_idiv._inputs.table import MAX_LEVELS
from sklearn_idiv._model.words import is_free_text
from sklearn_idiv._pickled import column_words, level_keys
from sklearn_idiv._typing import Rows

# Enough for a vocabulary with few collisions, and half a megabyte of coefficients a class.
HASHED_WORDS = 2**16


def default_classifier(X: Rows, *, keep_words: bool) -> Any:
    """Build a logistic regression with the preprocessing that `X` needs. It keeps levels only as hashes."""
    pipeline = _pipeline(X, keep_words=keep_words)
    if get_config()["enable_metadata_routing"]:
        for _, step in pipeline.steps:
            if has_fit_parameter(step, "sample_weight"):
                step.set_fit_request(sample_weight=True)
        for _, part, _ in getattr(pipeline[0], "transformers", ())[:1]:
            part[-1].set_fit_request(
                sample_weight=False
            )  # the scaler inside a ColumnTransformer, which gets none without routing either
    return pipeline


def _pipeline(X: Rows, *, keep_words: bool) -> Any:
    model = LogisticRegression(max_iter=1000)
    if not is_text(X):
        # A caller's `transform_output` would refuse the sparse steps.
        texts = _text_columns(X)
        pipeline = make_pipeline(*_for_table(X, texts), model).set_output(transform="default")
        for position in texts:  # last, since TF-IDF refuses `set_output`
            words = FunctionTransformer(column_words).set_output(transform="default")
            pipeline[0].transformers.append((f"text-{position}", make_pipeline(words, TfidfTransformer()), [position]))
        return pipeline
    if keep_words:
        return make_pipeline(TfidfVectorizer(), model)
    hashing = HashingVectorizer(n_features=HASHED_WORDS, alternate_sign=False, norm=None)
    return make_pipeline(hashing, TfidfTransformer(), model)


def _text_columns(X: Rows) -> list[int]:
    columns = () if (frame := as_frame(X)) is None else frame.iter_columns()
    return [at for at, column in enumerate(columns) if ColumnType.of(column).kind == "text" and is_free_text(X, at)]


def _for_table(X: Rows, texts: list[int]) -> list[Any]:
    impute = SimpleImputer(add_indicator=True, keep_empty_features=True)
    if sparse.issparse(X):
        return [impute, MaxAbsScaler()]
    if (frame := as_frame(X)) is None:
        return [impute, StandardScaler()]
    numbers, others = list[int](), list[int]()
    for position, column in enumerate(map(ColumnType.of, frame.iter_columns())):
        if column.kind in ("integer", "float", "decimal") and not column.categorical:
            numbers.append(position)
        elif position in texts:
            continue
        elif column.categorical or not (
            column.kind in ("datetime", "date", "duration") or column.name in ("Time", "Unknown")
        ):
            others.append(position)
    encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=MAX_LEVELS)
    levels = make_pipeline(FunctionTransformer(level_keys), encoder)
    return [make_column_transformer((make_pipeline(impute, StandardScaler()), numbers), (levels, others))]
