"""The sentences at the top of a report."""

import pytest
from switchyard._findings import factors_needed
from switchyard._runs import families_of, points_of, runs_of

LOWEST = "The lowest capacity factor tried that drops at most 1% of the tokens' choices is"


@pytest.mark.parametrize(
    ("factors", "sentence"),
    [
        # All tokens choose one expert of 8, which takes factor / 8 of them.
        ("1,2", "Every capacity factor tried (1 to 2) drops more than 1% of the tokens' choices."),
        ("4,8,16", f"{LOWEST} 8."),
    ],
)
def test_the_capacity_factor_that_is_needed(switchyard, factors, sentence):
    name = switchyard.experiment(switchyard.trace([[[0]] * 8]) | {"mode": "plan"})
    switchyard("sweep", name, f"--vary=capacity.factor={factors}", "-o", "sweep")
    assert list(factors_needed(runs_of(switchyard.folder / "sweep"))) == [sentence]


def test_each_configuration_gets_a_sentence_of_its_own(switchyard):
    name = switchyard.experiment(switchyard.trace([[[0]] * 8]) | {"mode": "plan"})
    # Of 4 experts, the one that all choose takes factor / 4 of the tokens.
    switchyard("sweep", name, "--vary=capacity.factor=2,4", "--vary=model.experts=4,8", "-o", "s")
    assert list(factors_needed(runs_of(switchyard.folder / "s"))) == [
        f"With model.experts = 4, t{LOWEST[1:]} 4.",
        "With model.experts = 8, every capacity factor tried (2 to 4) drops more than 1% of the "
        "tokens' choices.",
    ]


def test_a_placement_file_has_versions_only_if_it_changed(switchyard):
    def labels():
        return [point.label for point in points_of(runs_of(switchyard.folder / "s"))]

    switchyard.write("p.json", '{"devices": 4, "phy2log": [[7, 6, 5, 4, 3, 2, 1, 0]]}')
    settings = {"mode": "plan", "routing.source": "zipf", "placement.file": "p.json"}
    vary = "--vary=placement.policy=contiguous,file"
    switchyard("sweep", switchyard.experiment(settings), vary, "-o", "s")
    assert labels() == ["placement contiguous", "placement file"]
    switchyard.write("p.json", '{"devices": 4, "phy2log": [[0, 7, 6, 5, 4, 3, 2, 1]]}')
    switchyard.run(settings | {"placement.policy": "file"}, output="s/z.h5")
    assert labels()[1:] == [f"placement file p.json (version {n})" for n in (1, 2)]


def test_sweeps_over_other_keys_get_sections_of_their_own(switchyard):
    name = switchyard.experiment({"mode": "plan", "routing.source": "zipf"})
    for folder, vary in (
        ("a", "routing.top_k=1,2"),
        ("b", "routing.top_k=3,4"),
        ("c", "devices=2,8"),
    ):
        switchyard("sweep", name, f"--vary={vary}", "-o", f"all/{folder}")
    families = families_of(runs_of(switchyard.folder / "all", deep=True))
    assert ["".join(run.path.parent.name for run in runs) for runs in families] == ["aabb", "cc"]
