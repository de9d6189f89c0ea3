"""A stream of batches, whose labels come late."""

import os
import pickle
import shutil
import tempfile
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_idiv._estimator import DiscrepancyEstimator
from sklearn_idiv._inputs.keys import finder, read_ids
from sklearn_idiv._inputs.labels import given_labels
from sklearn_idiv._inputs.parameters import check_between
from sklearn_idiv._inputs.rows import as_positions
from sklearn_idiv._model.threads import one_blas_thread
from sklearn_idiv._monitor.alarm import label_evidence
from sklearn_idiv._monitor.ledger import Entry
from sklearn_idiv._posterior.forecast import WINDOW, Observation, forecast
from sklearn_idiv._posterior.posterior import Posterior
from sklearn_idiv._posterior.sampling import Labels
from sklearn_idiv._results import text
from sklearn_idiv._results.alarm import Alarm
from sklearn_idiv._results.assessment import Assessment
from sklearn_idiv._results.series import AssessmentSeries
from sklearn_idiv._saving.format import Packed, Saved, pack, stamp, unpack, unstamp
from sklearn_idiv._stats.detector import first_crossing
from sklearn_idiv._typing import Array, Rows

# A degraded batch is gross, whatever its interval, if a fault or a new class has this much of the weight.
SURE_CAUSE = 0.9


class Monitor(Saved):
    """Follow a model over a stream of batches, learn from labels whenever they come, and raise an alarm.

    ``monitor[key]`` is a batch's current :class:`Assessment`. It uses that batch's labels and those of earlier ones.

    Parameters
    ----------
    estimator : DiscrepancyEstimator
        A fitted estimator, whose ``tolerance`` and ``metrics`` set the limits. A later ``fit`` or ``set_params`` of it
        does not change the monitor.
    false_alarm_rate : float, default=0.02
        While the model stays within its limits, even right at them, labels raise a false alarm within n batches with
        a chance of at most ``n * false_alarm_rate``. Well within the limits the chance is far smaller.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> monitor = Monitor(DiscrepancyEstimator(random_state=0).fit(X[::2], y[::2]))
    >>> monitor.add("May", X[1::4]).n_labels
    0
    >>> monitor.label("May", y[1::4])
    >>> monitor["May"].n_labels, monitor.alarm
    (142, None)
    """

    def __init__(self, estimator: DiscrepancyEstimator, *, false_alarm_rate: float = 0.02) -> None:
        if not isinstance(estimator, DiscrepancyEstimator):
            raise ValueError(
                f"Monitor needs a fitted DiscrepancyEstimator; got {type(estimator).__name__}. Put a Pipeline inside "
                "the DiscrepancyEstimator."
            )
        check_is_fitted(estimator)
        check_between("false_alarm_rate", false_alarm_rate, 0, 1)
        self.estimator = estimator._snapshot()
        self.false_alarm_rate = false_alarm_rate
        self._entries: list[Entry] = []
        self._acknowledged: list[Alarm] = []
        self._index()

    def _index(self) -> None:
        self._places = {entry.key: place for place, entry in enumerate(self._entries)}
        self._evidence: dict[int, Array] = {}
        self._estimate_alarms: dict[int, Alarm | None] = {}
        self._observations: dict[int, Observation] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._places)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def __getitem__(self, key: Hashable) -> Assessment:
        return self._result(self._place(key))

    def __repr__(self) -> str:
        labelled = sum(entry.counted > 0 for entry in self._entries)
        return f"Monitor({len(self)} batches, {labelled} with labels, {'an' if self.alarm else 'no'} alarm)"

    def _place(self, key: Hashable) -> int:
        if not isinstance(key, Hashable) or key not in self._places:
            raise UnknownKeyError(f"No batch has the key {key!r}. The latest keys are {list(self._places)[-3:]}.")
        return self._places[key]

    def _posterior(self, entry: Entry) -> Posterior:
        """Give what follows from a batch and its own labels."""
        return Posterior(entry.labelled_state(), self.estimator._learnt().baseline, self.estimator._loss)

    def add(self, key: Hashable, X: Rows, *, ids: Any = None, sample_weight: Any = None) -> Assessment:
        """Assess the next batch, with everything that earlier labels showed.

        Parameters
        ----------
        key : hashable
            The batch's name, such as its week. Add batches in the order of time, at about even steps. Adding the same
            rows under the same key again changes nothing.
        X : rows
            The batch, as :meth:`DiscrepancyEstimator.assess` takes it.
        ids : array-like of shape (n_rows,), optional
            A distinct id for each row, for :meth:`label_ids`. Only their hashes are kept.
        sample_weight : array-like of shape (n_rows,) or column name, optional
            How many rows each stands for, or what is at stake in it. The alarm weighs their labels too.

        Returns
        -------
        Assessment
        """
        if not isinstance(key, Hashable) or key != key:
            raise ValueError(f"key must be a name such as a text, a number or a date; got {key!r:.60}.")
        hashes = None if ids is None else read_ids(ids)[1]
        if hashes is not None and (repeated := len(hashes) - len(np.unique(hashes))):
            raise ValueError(f"ids must be distinct within a batch; {repeated} repeat an earlier one.")
        ((sample, context),) = self.estimator._observed([X], [sample_weight])
        if hashes is not None and len(hashes) != len(sample):
            raise ValueError(f"The batch has {len(sample)} rows and ids has {len(hashes)}.")
        if key in self._places:
            if not self._entries[self._places[key]].holds(sample.outputs, sample.weights, hashes):
                raise ValueError(
                    f"The key {key!r} already names a batch with other rows, weights or ids. Use a new key."
                )
            return self[key]
        (alone,) = self.estimator._assessed([(sample, context)])
        with one_blas_thread:
            diagnosis, design = replace(alone._diagnosis, importance=None), alone._design
        entry = Entry(key, alone._state, diagnosis, alone.verdict == "degraded", design, hashes)
        result = self._result(len(self), entry) if self._earlier(len(self)) else alone
        self._entries.append(entry)
        self._places[key] = len(self) - 1
        return replace(result, _diagnosis=alone._diagnosis, _fixed_design=design, _images=alone._images)

    @one_blas_thread
    def _result(self, place: int, entry: Entry | None = None, *, alone: bool = False) -> Assessment:
        """Judge a batch by its own labels and, unless `alone`, by those of earlier ones."""
        entry, baseline = self._entries[place] if entry is None else entry, self.estimator._learnt().baseline
        state = entry.labelled_state()
        if earlier := [] if alone else self._earlier(place):
            state = replace(state, forecast=forecast(list(map(self._observation, earlier)), state, place + 1, baseline))
        return Assessment._of(state, baseline, self.estimator._limits(), entry.diagnosis, _fixed_design=entry.design)

    def _earlier(self, place: int) -> list[int]:
        return sorted(islice((k for k in reversed(range(place)) if self._entries[k].counted), WINDOW))

    def _observation(self, place: int) -> Observation:
        if place not in self._observations:
            self._observations[place] = Observation.of(self._posterior(self._entries[place]), place + 1)
        return self._observations[place]

    def label(self, key: Hashable, y: Any, *, rows: Any = None, random_sample: bool = False) -> None:
        """Take labels for a batch, however late. A row that already has one gets the new one.

        Labels that come by their outcome, such as defaults first, would bias every estimate. So a batch's labels
        wait until it is complete, unless they are those of its ``rows_to_label`` or a declared random sample.

        Parameters
        ----------
        key : hashable
            The batch.
        y : array-like
            A label for each of the batch's rows, or for each of ``rows``. None or NaN is a label that has not come.
        rows : array-like of int, optional
            The labelled rows' positions in the batch.
        random_sample : bool, default=False
            Set it to state that the labelled rows are a uniform random sample of the batch.
        """
        place = self._place(key)
        entry = self._entries[place]
        positions = np.arange(len(entry)) if rows is None else as_positions(rows, len(entry))
        present, values = given_labels(y, len(positions), self.estimator._loss.classes)
        self._store({place: (positions[present], values)}, random_sample=random_sample)

    def label_ids(self, ids: Any, y: Any, *, key: Hashable = None, random_sample: bool = False) -> None:
        """Take labels by the ids that :meth:`add` was given, for any batches. They count as in :meth:`label`.

        Parameters
        ----------
        ids : array-like of shape (n,)
            The rows' ids. An unknown one is an error, and then no label is taken.
        y : array-like of shape (n,)
            Their labels. None or NaN is a label that has not come.
        key : hashable, optional
            The batch to look in. It is needed if an id occurs in several, as a customer's may.
        random_sample : bool, default=False
            Set it to state that these are a uniform random sample of each batch that they come from.
        """
        cells, hashes = read_ids(ids)
        present, values = given_labels(y, len(hashes), self.estimator._loss.classes)
        distinct, first, inverse = np.unique(hashes[present], return_index=True, return_inverse=True)
        names = [cells[k] for k in np.flatnonzero(present)[first]]
        if len(differing := np.flatnonzero(values != values[first][inverse])):
            raise ValueError(f"The id {names[inverse[differing[0]]]!r} comes twice, with different labels.")
        found, matches = {}, np.zeros(len(distinct), int)
        find = finder(distinct)
        for place in range(len(self)) if key is None else [self._place(key)]:
            if (known := self._entries[place].ids) is not None:
                rows, wanted = find(known)
                if len(rows):
                    found[place] = rows, values[first[wanted]]
                    matches[wanted] += 1
        if len(odd := np.flatnonzero(matches == 0)):
            raise UnknownKeyError(
                f"{len(odd)} ids belong to no batch, such as {[names[k] for k in odd[:3]]}, so no label was taken. A "
                "batch has ids only if add was given them."
            )
        if len(odd := np.flatnonzero(matches > 1)):
            raise ValueError(f"{len(odd)} ids occur in several batches, such as {names[odd[0]]!r}. Name one with key=.")
        self._store(found, random_sample=random_sample)

    def _store(self, found: dict[int, tuple[Array, Array]], *, random_sample: bool) -> None:
        entries = {
            place: self._entries[place].labelled(*pair, random_sample=random_sample)
            for place, pair in found.items()
            if len(pair[0])
        }
        for entry in entries.values():
            # The loss may refuse a label, and must do so before anything has changed.
            posterior, every = self._posterior(entry), Labels(entry.rows, entry.values, [])
            posterior.loss(posterior.widened(entry.state.outputs.take(entry.rows)), posterior.targets(every))
        for place, entry in entries.items():
            self._entries[place] = entry
            self._evidence.pop(place, None)
            self._observations.pop(place, None)
        self._estimate_alarms = {
            place: alarm for place, alarm in self._estimate_alarms.items() if place < min(entries, default=len(self))
        }

    @property
    def waiting(self) -> dict[Hashable, int]:
        """For each batch with labels that wait until it is complete, their number."""
        return {entry.key: left for entry in self._entries if (left := len(entry.rows) - entry.counted)}

    @property
    def series(self) -> AssessmentSeries:
        """Every batch's current result, with the alarms."""
        alarms = (*self._acknowledged, *filter(None, [self.alarm]))
        results = tuple(self._result(place) for place in range(len(self)))
        earlier = tuple(
            self._result(place, entry.unlabelled()) if entry.counted == len(entry) else None
            for place, entry in enumerate(self._entries)
        )
        return AssessmentSeries(tuple(self), results, alarms, len(self._acknowledged), _earlier=earlier)

    @property
    def alarm(self) -> Alarm | None:
        """The :class:`Alarm` that stands, or None. It stands until it is acknowledged or its labels are corrected."""
        return self._label_alarm() or self._unconfirmed_alarm()

    def acknowledge(self) -> None:
        """Set the standing alarm aside, with the evidence of its kind that has come so far.

        An alarm from labels may have hidden a gross fault in a batch that has none, which then stands in its place.
        """
        from_labels = self._label_alarm()
        if not (alarm := from_labels or self._unconfirmed_alarm()):
            return
        self._acknowledged.append(alarm)
        for place, entry in enumerate(self._entries):
            if entry.counted or not from_labels:
                self._entries[place] = replace(
                    entry,
                    estimate_acknowledged=True,
                    labels_acknowledged=entry.labels_acknowledged or bool(from_labels),
                )

    def _unconfirmed_alarm(self) -> Alarm | None:
        alarms = (
            self._estimate_alarm(place) for place, entry in enumerate(self._entries) if not entry.estimate_acknowledged
        )
        return next(filter(None, alarms), None)

    @one_blas_thread
    def _label_alarm(self) -> Alarm | None:
        places = [place for place, entry in enumerate(self._entries) if entry.counted and not entry.labels_acknowledged]
        if not places:
            return None
        limits, reference = self.estimator._limits(), self.estimator._learnt().losses
        for place in set(places) - self._evidence.keys():
            self._evidence[place] = label_evidence(self._posterior(self._entries[place]), limits, reference)
        evidence = np.stack([self._evidence[place] for place in places], axis=1)
        crossings = [first_crossing(one, len(evidence) / self.false_alarm_rate) for one in evidence]
        if not any(crossings):
            return None
        end, which, start = min((found[1], k, found[0]) for k, found in enumerate(crossings) if found)
        entries = [self._entries[place] for place in places[start : end + 1]]
        result = self._result(places[end])
        sentence = text.label_alarm(result._figures()[which], sum(one.counted for one in entries), len(entries))
        return Alarm(entries[0].key, entries[-1].key, _names(result)[which], True, sentence)

    def _estimate_alarm(self, place: int) -> Alarm | None:
        """Ring for a batch that is far beyond a limit by its estimate alone, unless labels have said otherwise."""
        entry = self._entries[place]
        if entry.degraded and place not in self._estimate_alarms:
            self._estimate_alarms[place], result = None, self._result(place, entry.unlabelled(), alone=True)
            deciding = {result.loss, *result._findings.metrics}
            sure = sum(result.explanations.get(name, 0) for name in ("fault", "new_class")) > SURE_CAUSE
            for name, before, now in zip(
                _names(result), result._figures(), self._result(place)._figures(), strict=True
            ):
                if name in deciding and before.verdict == now.verdict == "degraded" and (sure or before.is_beyond):
                    confirmed = entry.counted > 0 and now.is_beyond
                    sentence = text.estimate_alarm(now, result._summary(), confirmed=confirmed)
                    self._estimate_alarms[place] = Alarm(entry.key, entry.key, name, confirmed, sentence)
                    break
        return self._estimate_alarms.get(place)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the monitor to ``path``. An earlier file there is replaced only once the new one is whole."""
        target = Path(path).resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as folder:
            with (draft := Path(folder, target.name)).open("wb") as file:
                pickle.dump(self, file)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a saved monitor. Like any pickle, the file can run code, so open only files that you trust."""
        monitor = joblib.load(path)
        if not isinstance(monitor, cls):
            raise ValueError(f"{str(path)!r} holds a {type(monitor).__name__}, not a Monitor.")
        return monitor

    def __getstate__(self) -> Packed:
        return stamp(pack(self))

    def __setstate__(self, state: Packed) -> None:
        state = unstamp(state, type(self))
        vars(self).update(state, _entries=unpack(Entry, state["_entries"]))
        self._index()


class UnknownKeyError(KeyError, ValueError):
    """A key or an id that names no batch or row."""

    __str__ = ValueError.__str__


def _names(result: Assessment) -> list[str]:
    return [result.loss, *result.metrics]
