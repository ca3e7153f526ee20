"""The maps of experts by layer and by domain, and the figures that a report leaves out."""

import json

import h5py
import numpy as np
import pytest
from harness import CHECKOUT, assert_close, assert_equal, assert_says
from switchyard import figures
from switchyard._contents import drawn
from switchyard._runs import runs_of

PLAN = {"mode": "plan", "routing.source": "zipf", "model.layers": 2}


def titles(source):
    return " | ".join(figure.layout.title.text for figure in drawn(runs_of(source), False))


def exported(switchyard, result):
    switchyard("export", result.path, "--as=domains", "-o", "domains.json", "--force")
    return json.loads((switchyard.folder / "domains.json").read_text())


def test_the_map_by_layer_is_demand_over_the_mean(switchyard):
    settings = switchyard.trace([[[0]] * 4 + [[1]] * 2 + [[2], [3]]]) | {"model.experts": 4}
    result = switchyard.run(settings | {"mode": "plan"})
    # The experts are asked for 4, 2, 1 and 1 of the 8 tokens, whose mean is 2.
    assert_equal(figures.layer_load(result.path).data[0].z, np.log2([[2, 1, 0.5, 0.5]]))
    with pytest.raises(figures.NoData, match="has no domains"):
        figures.domain_load(result.path)


def test_the_map_by_domain_counts_a_traces_first_choices(switchyard):
    result = switchyard.run(
        {"mode": "plan", "routing.source": "trace", "routing.trace": "granite", "routing.top_k": 2}
        | {"model.experts": None, "model.layers": 3}
    )
    with h5py.File(CHECKOUT / "traces/granite.h5") as file:
        ids, domain = file["expert_ids"][:, :3, :2], file["token_domain"][...]
        names = list(file["domain"].asstr())
    counts = [
        [np.bincount(ids[domain == d, layer].ravel(), minlength=32) for layer in range(3)]
        for d in range(len(names))
    ]
    assert_equal(exported(switchyard, result)["counts"], counts)
    figure = figures.domain_load(result.path, layer=2)
    assert list(figure.layout.yaxis.ticktext) == names
    # A domain has 6 documents of 512 tokens, with 2 choices each.
    shown = np.array(counts)[:, 2][:, figure.layout.xaxis.ticktext]
    assert_close(figure.data[0].z, 100 * shown / (6 * 512 * 2), 1e-6)


def test_infer_counts_each_domains_choices_on_any_ranks(switchyard, tiny):
    trained = switchyard.run(tiny, output="model.h5")
    assert_equal(exported(switchyard, trained)["counts"], trained["validation/load"])
    settings = tiny | {"mode": "infer", "routing.checkpoint": "model.ckpt", "capacity.factor": 0.5}
    result = switchyard.run(settings | {"batch.domains": "one", "record.trace": True}, ranks=2)
    load, ids = result["infer/load"], result["trace/expert_ids"].reshape(3, 2, 4, -1)
    assert_equal(load.any((2, 3)), result["infer/targets"] > 0)
    # Each of the 4 devices reads one of the 3 domains, so some such deal must give these loads.
    for step, by_device in enumerate((ids[..., None] == np.arange(6)).sum(3)):
        deals = (np.eye(3, dtype=int)[list(deal)] for deal in np.ndindex(3, 3, 3, 3))
        assert any(
            np.array_equal(np.einsum("vd,lve->dle", d, by_device), load[step]) for d in deals
        )
    assert_equal(exported(switchyard, result)["counts"], load.sum(0))


def test_a_sampler_has_no_domains_to_export(switchyard):
    words = ("export", switchyard.run(PLAN).path, "--as=domains", "-o", "d.json")
    assert_says(switchyard.refused(*words), "has no loads by domain")


def test_a_figure_with_nothing_to_show_is_left_out(switchyard):
    slow = "--set=stragglers={device=2, slowdown=9}"
    over_time = ("Expert load over time", "Modelled stragglers")
    assert_says(titles(switchyard.run(PLAN | {"steps": 2}, slow).path), "by layer", *over_time)
    once = switchyard.run(PLAN, slow).path
    assert not any(title in titles(once) for title in over_time)
    assert figures.expert_load(once).data  # asked for by name, it is still drawn
    even = switchyard.run(PLAN | {"steps": 2, "routing.source": "balanced", "devices": 1})
    assert titles(even.path) == "Modelled: where a step's time goes on the topology"
