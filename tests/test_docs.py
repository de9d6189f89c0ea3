"""The README, the guides and the examples run as they are written."""

import json
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page, capsys):
    text = page.read_text("utf-8")
    exec(compile("\n".join(BLOCK.findall(text)), page.name, "exec"), {"__name__": page.stem})
    printed = capsys.readouterr().out
    assert printed
    assert all(verdict in printed for verdict in re.findall(r"^(?:APPLIES|DEGRADED|UNCERTAIN):", text, re.MULTILINE))


def test_the_daily_job_writes_its_reports_and_exits_with_a_status(monkeypatch):
    service, fit, job = BLOCK.findall((ROOT / "docs" / "logs.md").read_text("utf-8"))[:3]
    exec(service + fit, {})
    Path("daily.py").write_text(job, "utf-8")
    for day, status, verdict in ("labelled", 0, "applies"), ("today", 3, "degraded"):
        monkeypatch.setattr(sys, "argv", ["daily.py", "check.joblib", f"{day}.parquet"])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path("daily.py", run_name="__main__")
        report = json.loads(Path(f"{day}.json").read_text("utf-8"))
        assert (stop.value.code, report["verdict"]) == (status, verdict)
    assert next(iter(report["drivers"])) == "dep_delay"
    assert "dep_delay" in Path("today.html").read_text("utf-8")


def verdicts(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    return re.findall(r"^([A-Z]+): ", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize("name", ["quickstart", "images_resnet18"])
def test_examples_pass_a_fresh_batch_and_catch_a_shifted_one(name, capsys):
    assert verdicts(name, capsys) == ["APPLIES", "DEGRADED"]


def test_the_penguins_example(capsys):
    # For 2009 the chance of harm is about 5%, just where "applies" ends.
    assert verdicts("penguins", capsys) in (["APPLIES", "DEGRADED"], ["UNCERTAIN", "DEGRADED"])


def test_the_new_class_example(capsys, tmp_path):
    assert verdicts("new_class", capsys) == ["APPLIES", "DEGRADED"]
    assert (tmp_path / "new_class.png").exists()


def test_the_workflow_example(capsys, tmp_path):
    found = runpy.run_path(str(ROOT / "examples" / "flights.py"), run_name="__main__")
    assert "ALARM since" in capsys.readouterr().out
    assert found["covered"] >= 0.8
    assert {path.name for path in tmp_path.iterdir()} == {
        "monitor.png",
        "monitor.html",
        "monitor.pkl",
    }


def test_the_text_example(capsys, monkeypatch):
    things = ["film", "book", "meal", "hotel", "phone", "show", "room", "game", "car", "song"]
    moods = {"wonderful": 1, "great": 1, "not bad": 1, "fine": 1, "awful": 0, "boring": 0, "not great": 0, "so-so": 0}
    rows = [(f"The {thing} was {mood}.", target, "a") for thing in things for mood, target in moods.items()]
    rows += [(f"Artikel {number} wurde geliefert.", number % 2, "b") for number in range(80)]
    pd.DataFrame(rows, columns=["text", "target", "domain"]).to_csv("reviews.csv")
    monkeypatch.setattr(sys, "argv", ["text_distilbert.py", "reviews.csv"])
    assert verdicts("text_distilbert", capsys) in (["DEGRADED"], ["UNCERTAIN"])
