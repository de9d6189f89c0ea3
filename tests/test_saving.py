import copy
import dataclasses
import inspect
import io
import pickle
import re
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from problems import assert_same, frozen_model, model, picture_net, pictures, table
from sklearn.base import clone

import sklearn_idiv
from sklearn_idiv import (
    Assessment,
    DiscrepancyEstimator,
    RatioNet,
    TorchClassifier,
    baselines,
    evaluation,
    make_target_scorer,
)
from sklearn_idiv._pickled import column_words, level_keys
from sklearn_idiv._saving.format import SCHEMA, Record

X, y = table(400, 1)


def reports(found, saved):
    """Whether everything that was saved is there, beside whatever has been added since."""
    if isinstance(saved, dict):
        return all(reports(found[name], value) for name, value in saved.items())
    if isinstance(saved, list):
        return all(reports(*pair) for pair in zip(found, saved, strict=True))
    return found == saved


def test_files_name_no_private_class(idiv):
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    images = DiscrepancyEstimator(TorchClassifier(picture_net()), ratio=RatioNet()).fit(*pictures(60, 0))
    saved = [
        idiv,
        images,
        DiscrepancyEstimator().fit(X, y),
        idiv.assess_many(X, by=200),
        baselines.HDiv().fit(X, y),
        make_target_scorer(X),
    ]
    file = pickle.dumps(saved)
    Recorder(io.BytesIO(file)).load()
    kept = {f"sklearn_idiv._pickled.{name}" for name in ("blank", "level_keys", "load_module")}
    assert {name for name in names if name.startswith("sklearn_idiv")} == kept
    assert set(re.findall(rb"sklearn_idiv\._[a-z]+", file)) == {b"sklearn_idiv._pickled"}


@pytest.mark.parametrize("package", [sklearn_idiv, baselines, evaluation], ids=lambda package: package.__name__)
def test_public_names_have_their_source_and_are_saved_by_their_public_path(package):
    for name in package.__all__:
        public = getattr(package, name)
        assert f" {name}" in inspect.getsource(public)
        if (
            inspect.isclass(public)
            and public not in (Assessment, sklearn_idiv.Monitor)
            and not issubclass(public, Record)
        ):
            assert object.__new__(public).__reduce_ex__(4)[1] == (f"{package.__name__}:{name}",)


class Mine(DiscrepancyEstimator):
    pass


def test_a_subclass_is_saved_as_itself():
    assert type(pickle.loads(pickle.dumps(Mine()))) is Mine


def test_a_new_process_gives_the_same_answers(tmp_path):
    images, labels = pictures(200, 0)
    work = [
        (DiscrepancyEstimator(model()).fit(X, y), X.assign(age=0.0)),
        (DiscrepancyEstimator(TorchClassifier(picture_net())).fit(images, labels), images / 2),
    ]
    joblib.dump(work, tmp_path / "work.joblib")
    script = "import joblib; joblib.dump([e.assess(X) for e, X in joblib.load('work.joblib')], 'results.joblib')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for (idiv, batch), result in zip(work, joblib.load(tmp_path / "results.joblib"), strict=True):
        assert_same(result, idiv.assess(batch), 1e-5)
        assert result.drivers == pytest.approx(idiv.assess(batch).drivers)


def test_the_stored_file_of_format_1_opens():
    stored = joblib.load(Path(__file__).parent / "data" / "format1.joblib")
    for case in stored.values():
        result = case["estimator"].assess(case["batch"])
        assert (result.verdict, result.reference_risk) == (case["verdict"], case["reference_risk"])
        assert result.interval[0] < case["risk"] < result.interval[1]
        assert case["assessment"].to_dict()["risk"] == case["risk"]


@pytest.fixture(scope="module")
def kinds():
    return joblib.load(Path(__file__).parent / "data" / "format1_kinds.joblib")


def test_estimators_of_format_1_still_assess(kinds):
    for case in kinds["estimators"].values():
        batch, saved = case["batch"], case["summary"]
        result = case["estimator"].assess(pd.DataFrame(batch) if isinstance(batch, dict) else batch)
        assert result.verdict != "applies"
        assert result.reference_risk == pytest.approx(saved["reference_risk"])
        assert result.interval[0] < saved["risk"] < result.interval[1]
    assert kinds["unfitted"].fit(X[["age", "debt"]], y).assess(X[["age", "debt"]]).tolerance == 0.1


def test_assessments_of_format_1_are_whole(kinds):
    for case in kinds["estimators"].values():
        result, saved = case["assessment"], dict(case["summary"])
        found = result.to_dict()
        assert found.pop("class_shares") == pytest.approx(saved.pop("class_shares"))
        assert all(found[name] == value for name, value in saved.items() if name != "format")
        assert result.estimate("accuracy" if result.class_shares else "r2") == pytest.approx(case["metric"], rel=0.05)
        assert len(set(result.rows_to_label(30))) == 30
        assert "degraded" in str(result)
        assert "degraded" in result.to_html()
    labelled = kinds["labelled"]
    again = labelled["before"].with_labels(labelled["rows"], labelled["labels"], random_sample=True)
    assert again.interval[0] < labelled["after"].risk < again.interval[1]
    assert labelled["after"].n_labels == len(labelled["rows"])
    with pytest.raises(ValueError, match="without its labels"):
        labelled["after"].with_labels(labelled["rows"], labelled["labels"])
    assert kinds["series"]["series"].to_frame()["risk"].tolist() == kinds["series"]["risks"]


def test_other_objects_of_format_1_give_their_answers(kinds):
    assert_answers_as_saved(kinds)


def assert_answers_as_saved(kinds):
    scorer, ratio, features = kinds["scorer"], kinds["ratio"], kinds["features"]
    assert scorer["scorer"](scorer["model"], scorer["X"], scorer["y"]) == pytest.approx(scorer["score"], abs=0.03)
    for case in kinds["baselines"].values():
        assert case["baseline"].discrepancy(case["batch"]) == pytest.approx(case["discrepancy"], rel=0.05)
    np.testing.assert_allclose(ratio["net"].predict(ratio["X"]), ratio["ratios"], rtol=1e-4)
    np.testing.assert_allclose(features["transformer"].transform(features["X"]), features["features"], atol=1e-5)
    assert kinds["pairs"]["scores"].auroc == kinds["pairs"]["auroc"]


def test_adapters_of_format_1_have_the_new_parameters(kinds):
    case = kinds["estimators"]["logged classes"]
    adapter = case["estimator"].estimator_
    assert adapter.get_params() == {"classes": ["no", "yes"], "columns": None, "threshold": None, "output": "auto"}
    labels = adapter.predict(case["batch"])
    np.testing.assert_array_equal(clone(adapter).fit(case["batch"], labels).predict(case["batch"]), labels)
    for case in joblib.load(Path(__file__).parent / "data" / "format1.joblib").values():
        assert clone(case["estimator"]).get_params().keys() == case["estimator"].get_params().keys()


def test_an_estimator_of_format_1_lists_column_changes(kinds):
    case = kinds["estimators"]["frame"]
    batch = pd.DataFrame(case["batch"]).assign(kind=7)
    assert list(case["estimator"].assess(batch).column_changes) == ["a", "kind"]


@pytest.mark.parametrize("name", sorted(SCHEMA.keys() - {"Monitor"}))
def test_the_schema_holds_every_field(name):
    modules = [module for path, module in list(sys.modules.items()) if path.startswith("sklearn_idiv")]
    (kind,) = {getattr(module, name) for module in modules if dataclasses.is_dataclass(getattr(module, name, None))}
    derived = {"_images"}
    assert set(SCHEMA[name]) == {field.name for field in dataclasses.fields(kind)} - derived


def test_the_stored_monitor_of_format_2_goes_on():
    stored = joblib.load(Path(__file__).parent / "data" / "format2_monitor.joblib")
    monitor = stored["monitor"]
    assert [result.n_labels for result in monitor.series] == [100, 30, 0]
    assert (monitor.waiting, monitor.series.alarms, monitor.alarm) == ({"c": 5}, (stored["alarm"],), None)
    monitor.label_ids(stored["ids"], stored["labels"])
    assert monitor["c"].risk == pytest.approx(stored["risk"])
    assert stored["labelled"].metrics["f1"].value == stored["f1"]
    assert stored["labelled"].with_labels(np.arange(100), stored["labels"]).risk == pytest.approx(stored["risk"])


def test_the_stored_file_of_format_2_opens():
    for case in joblib.load(Path(__file__).parent / "data" / "format2.joblib").values():
        result = case["estimator"].assess(pd.DataFrame(case["batch"]))
        assert reports(case["assessment"].to_dict(), case["summary"])
        assert result.column_changes == case["assessment"].column_changes != {}
        assert result.interval[0] < case["assessment"].risk < result.interval[1]


def test_the_stored_file_with_a_large_reference_and_free_text_opens():
    stored = joblib.load(Path(__file__).parent / "data" / "format2_large.joblib")
    result, batch = stored["assessment"], pd.DataFrame(stored["batch"])
    assert reports(result.to_dict(), stored["summary"])
    assert result.metric("roc_auc").reference == stored["roc_auc"]
    np.testing.assert_allclose(stored["estimator"].weights_of(result)[:50], stored["weights"], rtol=0.01)
    assert result.interval[0] < stored["estimator"].assess(batch).risk < result.interval[1]


@pytest.fixture(scope="module")
def second():
    return joblib.load(Path(__file__).parent / "data" / "format2_kinds.joblib")


@pytest.mark.parametrize("kind", ["values", "classes", "three"])
def test_results_of_format_2_are_whole_and_go_on(second, kind):
    case = second["results"][kind]
    for stage in ("plain", "some", "every"):
        saved = dict(case[stage]["summary"])
        shares = saved.pop("class_shares"), saved.pop("novel_share")
        for result in (case[stage]["result"], pickle.loads(pickle.dumps(case[stage]["result"]))):
            assert reports(found := result.to_dict(), saved)
            # With some labels, format 2 did not keep the class shares but worked them out again.
            assert found["class_shares"] == pytest.approx(shares[0], abs=0.07 if stage == "some" else 1e-9)
            assert found["novel_share"] == pytest.approx(shares[1], abs=0.01)
            np.testing.assert_array_equal(result.row_risk, case[stage]["row_risk"])
            np.testing.assert_array_equal(result.weights, case["weights"])
            assert result.chance_degraded > 0.4
            assert saved["verdict"] in result.to_html()
    some, every = case["some"]["result"], case["every"]["result"]
    rows = some.rows_to_label(60)
    more = some.with_labels(rows, case["labels"][rows])
    assert (more.n_labels, more.interval[0] < every.risk < more.interval[1]) == (90, True)
    assert case["estimator"].assess(case["batch"]).reference_risk == every.reference_risk


@pytest.mark.parametrize("kind", ["values", "classes", "three"])
def test_monitors_of_format_2_are_whole_and_go_on(second, kind):
    case = second["monitors"][kind]
    monitor, before = pickle.loads(pickle.dumps(case["monitor"])), case["summary"]["batches"]
    for series in (case["series"], monitor.series):
        assert [(one.n_labels, one.drivers) for one in series] == [
            (one["n_labels"], {int(name): size for name, size in one["drivers"].items()}) for one in before
        ]
        assert series.to_dict()["alarms"] == case["summary"]["alarms"]
        assert all(
            one["interval"][0] - 1e-9 <= result.risk <= one["interval"][1] + 1e-9
            for one, result in zip(before, series, strict=True)
        )
    assert [one.risk for one in case["series"]] == [one["risk"] for one in before]
    assert monitor.waiting == {"c": 5}
    np.testing.assert_array_equal(monitor["c"].rows_to_label(30), case["asked"])
    monitor.label("c", case["labels"][case["asked"]], rows=case["asked"])
    assert monitor["c"].n_labels >= 30
    assert monitor.add("c", case["batch"], ids=range(200, 320)).n_labels >= 30


def test_other_objects_of_format_2_give_their_answers(second):
    for case in second["series"].values():
        assert reports(case["series"].to_dict(), case["summary"])
        assert "Reference" in case["series"].to_html().title()
    for case in second["adapters"].values():
        result = case["estimator"].assess(case["batch"])
        assert result.reference_risk == pytest.approx(case["summary"]["reference_risk"])
        assert result.interval[0] < case["summary"]["risk"] < result.interval[1]
    assert reports(vars(second["metric"]["estimate"]), second["metric"]["fields"])
    assert second["unfitted"].get_params()["metrics"] == ["f1"]
    assert all(display.plot().figure_.axes for display in second["displays"].values())
    assert_answers_as_saved(second)


@pytest.mark.parametrize("kind", ["values", "classes", "three"])
def test_the_stored_file_of_format_3_is_whole_and_goes_on(kind):
    case = joblib.load(Path(__file__).parent / "data" / "format3.joblib")[kind]
    for result, summary in case["results"].values():
        assert reports(result.to_dict(), summary)
    some, monitor = case["results"]["some"][0], case["monitor"]
    again = case["estimator"].assess(case["batch"], sample_weight=case["weights"])
    ours, theirs = (one.with_labels(np.arange(120), case["labels"]).risk for one in (some, again))
    assert ours == pytest.approx(theirs)
    assert ([result.n_labels for result in monitor.series], monitor.waiting) == ([120, 25, 0], {"c": 5})
    monitor.label_ids(range(205, 320), case["late"][5:])
    assert monitor["c"].n_labels == 120


def test_the_default_models_keys_for_levels_never_change():
    keys = [[-2582197826451865044, -8945011190603317198], [-2332108207338946159, -802802775725375439]]
    assert level_keys(pd.DataFrame({"a": ["north", None], "b": [True, False]})).tolist() == keys
    assert level_keys(np.array([["north", 1.0], [np.nan, 0]], dtype=object)).tolist() == keys


def test_the_default_models_terms_for_words_never_change():
    assert column_words(pd.DataFrame({"a": ["Late again", None]})).indices.tolist() == [3304, 13597]


def test_a_newer_format_is_refused(idiv, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sklearn_idiv._saving.format.FORMAT", 4)
        saved = pickle.dumps(idiv)
    with pytest.raises(ValueError, match=r"format 4.*Upgrade"):
        pickle.loads(saved)


@pytest.mark.parametrize("extractor", [None, "auto"])
def test_only_features_keep_the_input_rows(extractor):
    saved = pickle.dumps(DiscrepancyEstimator(frozen_model(), feature_extractor=extractor).fit(X, y))
    kept = sum(value.tobytes() in saved for value in X["age"].to_numpy())
    assert kept == (400 if extractor else 0)


def test_importing_loads_neither_torch_nor_the_extras():
    script = "import sys, sklearn_idiv.baselines, sklearn_idiv.evaluation\n"
    script += "print({'torch', 'matplotlib', 'PIL', 'jinja2'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "set()\n"
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_file_that_names_cuda_opens_without_a_gpu(idiv):
    on_cuda = copy.copy(idiv).set_params(device="cuda")
    assert_same(pickle.loads(pickle.dumps(on_cuda)).assess(X), idiv.assess(X))
