"""The sentences at the top of a report."""

import pytest
from switchyard._findings import factors_needed
from switchyard._runs import runs_of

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
