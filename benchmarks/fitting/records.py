"""What the explanations say about every batch of every case, beside the truth."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from catalogue import TASKS
from embeddings import embedding_cases
from images import image_cases
from key import CACHE, from_task, keyed
from sklearn.frozen import FrozenEstimator
from suite import Case
from variants import catalogue_variant, made_variant, with_whole_table_fault

from sklearn_idiv import DiscrepancyEstimator, RatioNet, TorchClassifier
from sklearn_idiv._explain.comparison import compare
from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._explain.evidence import gather
from sklearn_idiv._explain.importance import Source as Rows
from sklearn_idiv._explain.reference import LEAST_ROWS
from sklearn_idiv._inputs.labels import encode
from sklearn_idiv._model.losses import Loss, resolve_loss
from sklearn_idiv._model.outputs import Sample

YARDSTICK_SEEDS, VARIANT_SEEDS, BACKBONE_SEEDS, MADE_TABLES = (0, 1), (0, 1, 2, 3), (0, 1), 100


@dataclass(frozen=True)
class Source:
    """Some cases, which are made on first use and then cached."""

    origin: str  # "yardstick", "variant" or "made"
    make: Callable[[], list[Any]]  # cases, alone or with their answer keys
    outputs_too: bool  # whether to record them once more without their features


def stored(name: str, make: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Cache a list of backbones' cases, or one table's case."""
    if not (path := CACHE / f"{name}.joblib").exists():
        CACHE.mkdir(exist_ok=True)
        joblib.dump(make(*arguments), path)
    return cases if isinstance(cases := joblib.load(path), list) else [with_whole_table_fault(cases)]


def sources(data: Path | None) -> Iterator[Source]:
    """List everything that is fitted on. The nine tables of the data folder are never among it."""
    if data:
        from backbones import backbone_cases

        for seed in BACKBONE_SEEDS:
            yield Source("variant", partial(stored, f"backbones-{seed}", backbone_cases, data, seed), True)
        for seed in YARDSTICK_SEEDS:
            for name, make in (("images", image_cases), ("embeddings", embedding_cases)):
                yield Source("yardstick", partial(keyed, f"{name}-{seed}", partial(make, data / name, seed)), True)
    for task in TASKS:
        for seed in YARDSTICK_SEEDS:
            yield Source("yardstick", partial(from_task, task, seed), seed == 0)
        for seed in VARIANT_SEEDS:
            yield Source(
                "variant", partial(stored, f"variant-{task.name}-{seed}", catalogue_variant, task, seed), seed == 0
            )
    for seed in range(MADE_TABLES):
        yield Source("made", partial(stored, f"made-{seed}", made_variant, seed), True)


def batch_records(rows: Rows, classes: Any, batches: list[tuple[dict, Sample]]) -> Iterator[dict[str, Any]]:
    """Give one record for each batch, under the default loss."""
    reference = rows.reference
    losses = ReferenceLosses(rows, Loss(resolve_loss("auto", regression=classes is None), classes))
    for about, sample in batches:
        (comparison,) = compare(reference, [reference.look(sample)], RatioNet(device="cpu", random_state=0))
        evidence = gather(comparison, losses)
        yield about | {
            "setting": reference.setting,
            "truth": losses.loss(sample.outputs, sample.targets).mean(),
            "unchanged": losses.risk,
            "statistics": evidence.statistics,
            "estimates": {
                one.name: (found.risk, found.error, found.spread)
                for one, found in zip(evidence.explanations, evidence.estimates, strict=True)
            },
        }


def case_records(case: Case, key: list[dict[str, Any]], source: Source) -> Iterator[dict[str, Any]]:
    model = TorchClassifier(case.model) if isinstance(case.model, torch.nn.Module) else FrozenEstimator(case.model)
    idiv = DiscrepancyEstimator(model, random_state=0).fit(case.X, case.y)
    classes, batches = idiv._scorers.classes, []
    about = {"origin": source.origin, "family": case.family, "case": case.name, "task": case.name.split("/")[0]}
    for batch, rivals in zip(case.batches, key, strict=True):
        if len(batch.y) >= LEAST_ROWS:
            sample = replace(idiv._observe(batch.X), targets=batch.y if classes is None else encode(batch.y, classes))
            batches.append((rivals | about | {"kind": batch.kind, "batch": batch.name}, sample))
    yield from batch_records(idiv._learnt().losses.source, classes, batches)
    if source.outputs_too:
        bare = [
            (about, replace(sample, features=sample.features[:, :0]))
            for about, sample in [({}, idiv._sample), *batches]
        ]
        yield from batch_records(Rows(bare[0][1], np.zeros(0, bool), 1.0, 0, False), classes, bare[1:])


def source_records(source: Source) -> list[dict[str, Any]]:
    pairs = [case if isinstance(case, tuple) else (case, [{}] * len(case.batches)) for case in source.make()]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return [record for case, key in pairs for record in case_records(case, key, source)]


def collect(data: Path | None) -> pd.DataFrame:
    found = joblib.Parallel(-1, batch_size=1)(map(joblib.delayed(source_records), sources(data)))
    return pd.DataFrame([record for records in found for record in records])
