"""`report`, in a headless browser that has no network."""

import base64
import csv
import io
import shutil

import h5py
import numpy as np
import pytest
from harness import assert_close, assert_says, wait_for_steps
from jobs import DENSE, MOE
from language import write_corpus
from playwright.sync_api import sync_playwright
from switchyard import figures
from switchyard.figures._drawing import TIMES

import released

MARKS = "plots => plots.map(p => p.querySelectorAll('.point, .js-line, image').length)"
HOSTILE = "</script><b onclick=x>=1&amp;"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=shutil.which("chromium") or "chromium", args=["--no-sandbox"]
        )


@pytest.fixture
def look(switchyard, browser):
    def look(*arguments):
        switchyard("report", *arguments, "-o", "report.html")
        page, problems = browser.new_page(offline=True), []
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("pageerror", problems.append)
        page.on(
            "request",
            lambda r: r.url.startswith(("file:", "data:", "blob:")) or problems.append(r.url),
        )
        page.goto((switchyard.folder / "report.html").as_uri())
        page.locator(".gtitle").nth(page.locator("figure").count() - 1).wait_for()
        assert all(page.locator("figure").evaluate_all(MARKS))
        assert problems == []
        return (
            page,
            " | ".join(page.locator(".gtitle").all_text_contents()),
            page.inner_text("body"),
        )

    return look


def test_a_sweep_on_ranks(switchyard, look):
    vary = ("--vary=capacity.factor=1,2,dropless", "--vary=seed=0,1")
    switchyard("sweep", switchyard.experiment({"steps": 3}), *vary, "-o", "sweep", ranks=2)
    _, titles, text = look("sweep")
    assert_says(
        titles, "Drops against capacity", "Drops against modelled", "outermost tier", "traffic"
    )
    assert_says(
        titles, "Modelled: where", "Measured: where", "load over time", "Measured stragglers"
    )
    results = [switchyard.read(f"sweep/capacity.factor=1.0,seed={seed}.h5") for seed in (0, 1)]
    dropped = sum(1 - r["routing/kept"].sum() / r["routing/demand"].sum() for r in results) / 2
    assert_says(
        text,
        f"drops up to {100 * dropped:.3g}% of the tokens' choices, with capacity.factor = 1.",
        "untrained",
    )


def test_a_sweep_of_a_released_model_draws_its_quality(switchyard, look, corpus):
    released.save(switchyard.folder / "model", "granitemoe")
    given = ["routing.checkpoint=model", f"batch.corpus={released.corpus_for(switchyard, corpus)}"]
    given += ["batch.tokens_per_device=16"]
    words = ("sweep", "capacity-quality", "--vary=routing.top_k=2,3", "-o", "sweep", "--verbose")
    assert "KL divergence" in switchyard(*words, *(f"--set={one}" for one in given)).stdout
    page, titles, text = look("sweep")
    assert_says(titles, "Quality against drops", "Quality against modelled", "loss by domain")
    assert_says(text, "At worst, the loss goes from the dropless model's")
    result = switchyard.read("sweep/capacity.factor=1.0,routing.top_k=2.h5")
    dropless = np.nansum(result["infer/dropless_loss"] * result["infer/targets"])
    added = result["infer/loss"][0] - dropless / result["infer/targets"].sum()
    dropped = 100 * (1 - result["routing/kept"].sum() / result["routing/demand"].sum())
    first = "p => [p._fullData[0].x[0], p._fullData[0].y[0]]"
    x, y = page.locator(".js-plotly-plot").first.evaluate(first)
    assert_close(x, dropped, 1e-9)
    assert_close(y, added, 1e-4)


@pytest.mark.slow
def test_training_whose_names_stay_text(switchyard, look, tiny):
    write_corpus(switchyard)
    switchyard(
        "corpus",
        f"{HOSTILE.replace('=', '')}=farm.jsonl",
        "sea.jsonl",
        "-o",
        "two.h5",
        "--vocabulary=70",
    )
    topology = switchyard.folder / switchyard.topology([2, 2])
    topology.write_text(topology.read_text().replace("tier1", HOSTILE))
    settings = tiny | {"batch.corpus": "two.h5", "topology": topology.name}
    switchyard.run(settings, output="runs/=<i>.h5")
    page, titles, text = look("runs/=<i>.h5", "--subsets", "--title", HOSTILE)
    assert_says(titles, "Training loss", "Specialisation", "subset of the experts", "by domain")
    assert_says(text, "=<i>.h5", "validation loss")
    assert page.title() == page.inner_text("h1") == HOSTILE
    assert HOSTILE in page.locator(".legendtext").all_text_contents()
    assert HOSTILE.replace("=", "") in page.locator(".ytick").all_text_contents()
    assert page.locator("b, i").count() == 0
    rows = base64.b64decode(page.get_attribute("a[download]", "href").partition(",")[2]).decode()
    assert not any(cell.startswith("=") for row in csv.reader(io.StringIO(rows)) for cell in row)


@pytest.mark.slow
def test_a_killed_run_beside_another_kind(switchyard, look, tiny):
    process = switchyard.start(
        "run", switchyard.experiment(tiny | {"steps": 50000}), "-o", "all/cut.h5"
    )
    wait_for_steps(process, switchyard.folder / "all/cut.h5", 2)
    process.kill()
    process.wait()
    switchyard.run(
        {"mode": "plan", "routing.source": "zipf", "devices": 2048}, output="all/deep/plan.h5"
    )
    page, titles, text = look("all")
    assert_says(text, "cut.h5 is unfinished", "of 50,000 steps", "loss so far", "all 2,048 devices")
    assert page.locator("h2").all_text_contents() == ["cut.h5", "plan.h5"]
    assert "Specialisation" not in titles


def test_bad_input_writes_nothing(switchyard):
    result = switchyard.run()
    switchyard.write("cut.h5", "no")
    (switchyard.folder / "empty").mkdir()
    for source, words in (
        ("cut.h5", "not an HDF5 file"),
        ("empty", "holds no results"),
        ("no.h5", "no.h5"),
    ):
        assert_says(switchyard.refused("report", source, "-o", "r.html"), words)
    assert not (switchyard.folder / "r.html").exists()
    assert_says(
        switchyard.refused("report", result.path, "-o", result.path, "--force"), "also the input"
    )
    assert_says(switchyard.refused("report", result.path, "-o", "cut.h5"), "--force")


def test_a_job_shows_its_pipeline(switchyard, look):
    settings = DENSE | MOE | {"devices": 16, "parallel.pipeline": 4, "batch.global_batch": 24}
    settings |= {"cost.compute_efficiency": None, "cost.memory_efficiency": None}
    page, titles, text = look(switchyard.run(settings | {"routing.source": "zipf"}).path)
    assert_says(titles, "where the job's time goes", "the pipeline", "each stage's fullest device")
    assert_says(text, "forced even", "MFU")
    chart = page.locator("figure", has_text="the pipeline")
    # Six micro-batches pass through four stages, forward and backward.
    assert [chart.locator(".trace").nth(i).locator(".point").count() for i in (0, 1)] == [24, 24]


def test_timelines_put_a_measured_step_above_the_modelled_one(switchyard):
    s = {"devices": 6, "steps": 3, "execute.chunks": 2, "execute.backward": True}
    result = switchyard.run(s, ranks=2)
    figure = figures.timelines(result.path)
    rows = list(figure.layout.yaxis.categoryarray)
    assert rows[:3] == [f"measured: rank 0{track}" for track in ("", " exchanges", " gradients")]
    assert rows[-1] == "modelled: device 3 gradients"
    size = dict(TIMES)[figure.layout.xaxis.title.text.split("(")[1][:-1]]
    for kind in ("measured", "modelled"):
        bars = [bar for bar in figure.data if bar.y[0].startswith(kind)]
        assert all(bool(bar.marker.pattern.shape) == (kind == "modelled") for bar in bars)
        (experts,) = (bar for bar in bars if bar.name == "experts")
        drawn = sum(x for x, y in zip(experts.x, experts.y, strict=True) if y.endswith(" 0"))
        with h5py.File(result.path) as file:
            own = np.char.endswith(file[f"{kind}/phase"].asstr()[()].astype(str), "experts")
        assert_close(drawn * size, result[f"{kind}/seconds"][1, :, 0][:, own].sum(), 0.01)
    with pytest.raises(figures.NoData):
        figures.timelines(switchyard.run({"mode": "plan"}).path)
