"""What the fit is told: which statistics each setting may use, and what really happened in each kind of batch."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Setting:
    """Statistics for the causes, for the forms within a cause and for the drift, as names between spaces."""

    causes: str
    forms: str
    drift: str
    margin: float  # on the fitted size of the drift, chosen by the coverage of left-out tasks
    ridge: float = 3e-4


SETTINGS = {
    "classifier/table": Setting(
        causes="""sampling_noise output_divergence far_rows feature_divergence diffuse_z diffuse_move median_column_move
            median_column_z moved_columns relevant_column_move largest_foreign_share mix_move mix_misfit_z
            mix_misfit_share mix_z_gain others_stay_z others_follow_z odd_constant broken_share stuck_share
            with_mix_gain with_mix_misfit noise_with_mix_gain noise_with_mix_misfit_z novel_share novel_spread
            company neighbour_distance""",
        forms="mix_z_gain unfamiliar/old_shares_rise noise_with_mix_gain with_mix_gain noise_with_mix_misfit_z",
        drift="far_rows median_column_move change",
        margin=1.0,
    ),
    "regressor/table": Setting(
        causes="""sampling_noise output_move output_spread_change neighbour_distance feature_z diffuse_z diffuse_move
            median_column_move median_column_z moved_columns largest_column_move largest_foreign_share others_move
            others_follow_misfit company broken_evidence broken_share fault/alone_rise rise""",
        forms="far_rows",
        drift="far_rows median_column_move others_move moved_columns output_spread",
        margin=1.3,
    ),
    "classifier/embedding": Setting(
        causes="""output_z feature_divergence feature_z median_column_move odd_column relevant_foreign_share
            surrogate_excess mix_gain_z mix_misfit_z broken_share style_move style_mix_gain
            cluster_separation confidence_drop novel_share novel_spread known_misfit_z logit_drop rise
            new_class/some_rise stuck_share fault/alone_rise relevant_column_move largest_foreign_share
            odd_constant neighbour_agreement""",
        forms="""mix_z_gain unfamiliar/old_shares_rise cluster_separation output_divergence output_z confidence_drop
            neighbour_agreement covariance_gain""",
        drift="style_move change",
        margin=1.0,
        ridge=7e-4,
    ),
    "classifier/outputs": Setting(
        causes="""sampling_noise output_divergence output_z output_move output_spread output_spread_change
            neighbour_distance far_rows mix_gain_z mix_misfit_z mix_misfit_share resolution confidence_drop novel_share
            novel_spread known_misfit_z logit_drop rise""",
        forms="mix_z_gain unfamiliar/old_shares_rise cluster_separation output_divergence",
        drift="far_rows output_divergence change",
        margin=1.0,
    ),
    "regressor/outputs": Setting(
        causes="sampling_noise output_divergence output_z output_move output_spread output_spread_change far_rows rise",
        forms="far_rows output_spread unfamiliar/ranks_rise",
        drift="far_rows output_divergence reference_error",
        margin=1.3,
    ),
}

# Explanations that the kind of a batch cannot tell apart share a cause. Any other is a cause of its own.
CAUSES = {
    "covariate/drift": "population",
    "unfamiliar/ranks": "population",
    "unfamiliar/old_shares": "population",
    "unfamiliar/clusters": "population",
    "unfamiliar/own_shares": "population",
    "fault/with_mix": "fault/with_mix",
    "fault/noise_with_mix": "fault/with_mix",
}
# How much each kind of batch counts, within a task; the others count once. These are the causes' prior odds.
KINDS = {"same": 5.0, "new_class": 1.3, "natural": 2.0, "natural_mix": 2.0, "fault": 2.0, "harmless": 1.5}
FAULTS = ["fault", "corrupted", "mixed", "harmless"]
ORIGINS = {"yardstick": 1.0, "variant": 0.7, "made": 0.4}
# There are five data sets of images and texts and 55 tables, so each of the former counts for more.
BACKBONE_WEIGHT = 20.0


def is_backbone(records: pd.DataFrame) -> pd.Series:
    return records["family"].isin(["images", "embeddings"])


def data_set(task: str) -> str:
    """Name what is left out as a whole: a table, or a collection of images under any backbone."""
    return next((name for name in ("cifar", "pacs", "sentiment") if task.startswith(name)), task)


def record_weights(records: pd.DataFrame) -> np.ndarray:
    """Let every task count once for each kind of batch."""
    counts = records.groupby(["origin", "task", "kind"])["kind"].transform("size")
    weights = records["origin"].map(ORIGINS) * records["kind"].map(KINDS).fillna(1) / counts
    weights *= np.where(is_backbone(records), BACKBONE_WEIGHT, 1)
    # Outputs alone cannot show a fault that leaves them as they were, and no interval could usefully allow for one.
    unseen = np.array([found["output_z"] < 2 for found in records["statistics"]]) & records["kind"].isin(FAULTS)
    weights *= np.where(records["setting"].str.endswith("outputs"), np.where(records["kind"] == "same", 3, ~unseen), 1)
    return (weights / weights.sum()).to_numpy()


def true_causes(records: pd.DataFrame, causes: list[str]) -> np.ndarray:
    """Mark, for each record, the causes that count as right."""
    kind, noise = records["kind"], (records["batch"] == "noise") & records["setting"].str.endswith("embedding")
    damaged = kind.isin(FAULTS)
    in_columns = damaged & ~is_backbone(records) & ~noise & ("fault/alone" in causes)
    change = (records["truth"] - records["unchanged"]).abs()
    harmless = (kind == "harmless") | (
        change < np.where(records["family"] == "regression", records["unchanged"] / 10, 0.025)
    )
    with_mix = (kind == "mixed") & ("fault/with_mix" in causes)
    right = {
        # A fault that does no harm need not be noticed.
        "covariate/none": (kind == "same") | (damaged & harmless & (kind != "mixed") & ~is_backbone(records)),
        "covariate/selection": kind.isin(["covariate", "segment", "real_move"]),
        "class_mix": kind == "class_mix",
        "fault/alone": in_columns & ~with_mix,
        "fault/with_mix": in_columns & with_mix,
        "population": kind.isin(["natural", "natural_mix", "new_source"]) | (damaged & ~in_columns),
        "new_class/some": (kind == "new_class") & (records["truth"] < 1),
        "new_class/all": (kind == "new_class") & (records["truth"] == 1),
    }
    return np.column_stack([right[cause] for cause in causes])
