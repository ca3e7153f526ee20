"""The shipped machines against what their sources say, and tori that are made of cubes."""

import pytest
import tomli
from harness import assert_close, assert_says

from network import GB, MB, US, predict, tier, write_topology


@pytest.mark.parametrize(
    ("chips", "sides", "rings"),
    [
        (16, (4, 2, 2), False),
        (32, (4, 4, 2), False),
        (64, (4, 4, 4), True),
        (128, (8, 4, 4), True),
        (192, (12, 4, 4), True),  # 8 × 6 × 4 is more compact, but is not whole cubes
        (512, (8, 8, 8), True),
        (2048, (16, 16, 8), True),
        (4096, (16, 16, 16), True),
    ],
)
def test_tpu_v4_slices_of_whole_cubes_wrap_round(switchyard, chips, sides, rings):
    # The middle link of a line of n carries n²/4 pairs of coordinates, and a link of a ring n²/8.
    # Each pair stands for chips/n messages. The longest way has n − 1 hops, or n/2 on a ring.
    messages = chips * max(sides) / (8 if rings else 4)
    hops = sum(side // 2 if rings else side - 1 for side in sides)
    got = predict(switchyard, "tpu-v4-pod", chips * MB, "--devices", chips)
    assert_close(got["seconds"], messages * MB / (50 * GB) + hops * US, 1e-9)


def test_a_fitted_torus_keeps_its_cubes(switchyard):
    switchyard.write("m.csv", "ranks,bytes_per_rank,time_us\n64,64e6,800\n64,128e6,1600\n")
    switchyard("calibrate", "--topology=tpu-v4-pod", "m.csv", "-o", "t.toml")
    assert tomli.loads((switchyard.folder / "t.toml").read_text())["tier"][0]["cube"] == 4


@pytest.mark.parametrize(
    ("keys", "words"),
    [(tier(8, cube=4), "torus"), (tier([8, 6], shape="torus", cube=4), "one is 6")],
)
def test_cubes_must_make_up_a_torus(switchyard, keys, words):
    topology = write_topology(switchyard, [keys])
    message = switchyard.refused("predict", "--topology", topology, "--bytes-per-device=1MB")
    assert_says(message, "cube", words)


@pytest.mark.parametrize(
    ("name", "gibibytes"),
    [
        ("dgx-a100", 80),
        ("dgx-h100", 80),
        ("h800", 80),
        ("gb200-nvl72", 185),
        ("frontier", 64),
        ("tpu-v3-pod", 16),
        ("tpu-v4-pod", 32),
    ],
)
def test_memory_is_counted_in_powers_of_two(switchyard, name, gibibytes):
    assert tomli.loads(switchyard("list", name).stdout)["device"]["memory"] == f"{gibibytes} GiB"
