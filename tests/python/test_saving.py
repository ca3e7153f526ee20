"""Results as netCDF, and figures as files for a paper."""

import json
import sys
from xml.etree import ElementTree

import numpy as np
import plotly.graph_objects as go
import pytest
import switchyard as package
import xarray as xr
from harness import assert_equal
from switchyard import figures
from switchyard.figures._saving import with_wrapped_subtitle


def test_a_sweep_with_a_hole_and_a_mixed_axis_is_saved_as_netcdf(switchyard):
    vary = ("--vary=capacity.factor=1,dropless", "--vary=seed=0,1")
    switchyard("sweep", switchyard.experiment(), *vary, "-o", "runs")
    (switchyard.folder / "runs/capacity.factor=dropless,seed=1.h5").unlink()
    result = switchyard.read("runs/capacity.factor=1.0,seed=1.h5")
    data, path = package.open_sweep(switchyard.folder / "runs"), switchyard.folder / "runs.nc"

    data.to_netcdf(path, engine="h5netcdf")
    back = xr.load_dataset(path)
    assert_equal(
        back["routing__kept"].sel({"capacity.factor": "1.0", "seed": 1}), result["routing/kept"]
    )
    assert np.isnan(back.drop_rate.sel({"capacity.factor": "dropless", "seed": 1}))
    assert json.loads(back.settings)["model.experts"] == 8
    for part in (data.sel({"capacity.factor": 1, "seed": 1}), package.open(result.path)):
        part.to_netcdf(path)
        assert_equal(xr.load_dataset(path)["routing__kept"], result["routing/kept"])


@pytest.mark.slow
def test_a_figure_is_saved_as_pdf_and_svg(switchyard):
    figure = figures.modelled_time(switchyard.run().path)
    for name in ("a.pdf", "a.svg"):
        figures.save(figure, switchyard.folder / name, width=600)
    assert (switchyard.folder / "a.pdf").read_bytes().startswith(b"%PDF")
    drawing = ElementTree.parse(switchyard.folder / "a.svg").getroot()
    assert drawing.get("width") == "600"
    assert figure.layout.title.text in drawing.itertext()


def test_a_subtitle_is_wrapped_to_a_narrow_figure():
    title = {"text": "Loss", "subtitle": {"text": " ".join(["word"] * 9)}}
    figure = go.Figure(layout={"title": title, "margin": {"t": 50}})
    assert with_wrapped_subtitle(figure, 900) is figure
    narrow = with_wrapped_subtitle(figure, 7 * 24).layout  # room for five words
    assert narrow.title.subtitle.text == "word word word word word<br>word word word word"
    assert (narrow.margin.t, figure.layout.margin.t) == (66, 50)


def test_saving_says_what_is_missing(switchyard, monkeypatch):
    figure = figures.modelled_time(switchyard.run().path)
    with pytest.raises(package.Error, match=r"must end in \.pdf"):
        figures.save(figure, switchyard.folder / "a.eps")
    monkeypatch.setitem(sys.modules, "kaleido", None)
    with pytest.raises(package.Error, match="pip install"):
        figures.save(figure, switchyard.folder / "a.pdf")
