"""The fluid model against SimGrid, on more messages than it follows exactly."""

import fluid
from harness import CHECKOUT, PROGRAM

PEER = CHECKOUT / "build/benchmarks/simgrid_peer"


def test_fluid_is_within_a_percent_of_simgrid(tmp_path):
    found = list(fluid.compare(PROGRAM, PEER, 40, tmp_path))
    assert len(found) == 3
    assert all(abs(case.error) <= 0.01 for case in found), found
    assert any(case.bottleneck_error < -0.01 for case in found), "the busiest link alone would pass"
