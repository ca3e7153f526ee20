"""Slurm's and ASTRA-sim's descriptions of a cluster."""

import json

import pytest
import tomli
from harness import assert_says

FAT_TREE = """# two spines over the same leaves
switchname=leaf1 nodes=gpu[08-11]
SwitchName=leaf2 Nodes=r[1-2]n[1,3] LinkSpeed=100
SwitchName=leaf3 \\
    Nodes=a,b,c[9-10]
SwitchName=spine1 Switches=leaf[1-3]
SwitchName=spine2 Switches=leaf1,leaf[2-3]
"""
UNEVEN = "SwitchName=a Nodes=n[1-4]\nSwitchName=b Nodes=n[5-9]\nSwitchName=c Nodes=cpu1\n"
UNEVEN += "SwitchName=top Switches=a,b,c\n"
LIKE = ("--like", "dgx-h100", "-o", "t.toml")


def tiers(switchyard, text, *options):
    switchyard("import", switchyard.write("in", text), *LIKE, *options)
    return tomli.loads((switchyard.folder / "t.toml").read_text())["tier"]


def test_a_fat_tree(switchyard):
    options = ["--per-node=4", "--links=2", "--bandwidth=200 Gb/s", "--oversubscription=2"]
    found = tiers(switchyard, FAT_TREE, *options)
    assert [(t["size"], t["links"], t["bandwidth"]) for t in found] == [
        (4, 1, "450 GB/s"),
        (4, 2, "25 GB/s"),
        (3, 8, "12.5 GB/s"),
    ]


@pytest.mark.parametrize(
    ("text", "options", "sizes"),
    [
        (UNEVEN, ["--trim"], [8, 4, 2]),
        (UNEVEN, ["--nodes=n[5-7]"], [8, 3]),
        ("BlockName=x Nodes=n[1-3]\nBlockName=y Nodes=n[4-6]\nBlockSizes=3\n", [], [8, 3, 2]),
    ],
)
def test_parts_of_a_tree_and_blocks(switchyard, text, options, sizes):
    assert [tier["size"] for tier in tiers(switchyard, text, *options)] == sizes


@pytest.mark.parametrize(
    ("shapes", "gibibytes", "nanoseconds"),
    [
        # Each of 32 devices sends 1 GiB to each. 24 of those cross the second dimension, and 28 the
        # first: over one link to a switch, or over 7 and 3 links of a mesh.
        ("Switch, Switch", max(28 / 100, 24 / 50), 2 * 500 + 2 * 2000),
        ("FullyConnected, Switch", max(4 / 100, 24 / 50), 500 + 2 * 2000),
        ("FullyConnected, FullyConnected", max(4 / 100, 8 / 50), 500 + 2000),
        # On a ring of n, a link carries n²/8 pairs.
        ("Ring, Ring", max(8 * 4 / 100, 2 * 8 / 50), 4 * 500 + 2 * 2000),
    ],
)
def test_astra_sims_dimensions(switchyard, shapes, gibibytes, nanoseconds):
    text = f"# a note\ntopology: [ {shapes} ]\nnpus_count: [ 8, 4 ]\nbandwidth: [ 100.0, 50.0 ]\n"
    tiers(switchyard, text + "latency:\n  - 500.0  # ns\n  - 2000\n")
    said = switchyard("predict", "--topology=t.toml", "--bytes-per-device=32GiB", "--json").stdout
    assert json.loads(said)["seconds"] == pytest.approx(gibibytes + nanoseconds * 1e-9, 1e-9)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (UNEVEN, "b has 5 below it, and c has 1"),
        ("SwitchName=a Nodes=n[1-4\n", "in:1: the brackets"),
        ("SwitchName=a Nodes=n[4-1]\n", "runs backward"),
        ("SwitchName=a Nodes=n[1-99999999]\n", "1048576 names"),
        ("SwitchName=a Node=n1\n", 'did you mean "Nodes"'),
        ("SwitchName=a Nodes=n1\nSwitchName=b Switches=a,c\n", "in:2: the switch c is not defined"),
        ("SwitchName=a Nodes=n1\nSwitchName=b Switches=a,b\n", "below itself"),
        ("SwitchName=a Nodes=n1\nSwitchName=b Nodes=n2\n", "no switch joins a and b"),
        ("SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[2-3]\n", "not a tree"),
        ("topology: [Ring]\nnpus_count: [4, 2]\n", "in:2: npus_count has 2 values"),
        ("topology: [Ring]\nnpus_count: [4]\nbandwidth: [5]\n", 'needs "latency"'),
        ("topology: [Rung]\n", 'did you mean "Ring"'),
        ("topology: [Ring]\nnpus_count: [4", "is not YAML"),
    ],
)
def test_a_wrong_file_is_refused_with_its_place(switchyard, text, words):
    switchyard.write("in", text)
    assert_says(switchyard.refused("import", "in", *LIKE), words)


def test_what_the_file_does_not_say_is_asked_for(switchyard):
    switchyard.write("topology.conf", FAT_TREE)
    assert_says(switchyard.refused("import", "topology.conf", "-o", "t.toml"), "--like", "dgx-h100")


def test_a_block_of_a_rack_machine_is_one_nvlink_domain(switchyard):
    switchyard.write("in", "BlockName=x Nodes=n[1-18]\nBlockName=y Nodes=n[19-36]\n")
    command = ["import", "in", "--like=gb200-nvl72", "-o", "t.toml"]
    assert_says(switchyard.refused(*command), "--per-node")
    switchyard(*command, "--per-node=4")
    found = tomli.loads((switchyard.folder / "t.toml").read_text())["tier"]
    assert [(tier["size"], tier["links"]) for tier in found] == [(72, 1), (2, 72)]


TREE_YAML = """---
- topology: fabric
  cluster_default: true
  tree:
    switches:
      - switch: top
        children: s[1-3]
      - switch: s1
        nodes: n[1-2]
      - {switch: s2, nodes: [n3, n4]}
      - switch: s3
        nodes: "n5, n6"  # the new rack
"""
BLOCK_YAML = """- block:
    block_sizes: [3, 6]
    blocks:
    - block: x
      nodes: n[1-3]
    - block: y
      nodes: n[4-6]
    - block: spare
  topology: racks
"""
FLAT_YAML = "- topology: plain\n  flat: true\n"
SCONTROL_TREE = """SwitchName=s1 Level=0 LinkSpeed=1 Nodes=n[1-2]
SwitchName=s2 Level=0 LinkSpeed=1 Nodes=n[3-4]
SwitchName=s3 Level=0 LinkSpeed=1 Nodes=n[5-6]
SwitchName=s4 Level=0 LinkSpeed=1 Nodes=(null)
SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-6] Switches=s[1-4]
"""
SCONTROL_BLOCKS = """BlockName=x BlockIndex=0 Nodes=n[1-3] BlockSize=3
BlockName=y BlockIndex=1 Nodes=n[4-6] BlockSize=3
BlockName=spare BlockIndex=2 Nodes= BlockSize=3
AggregatedBlock=x,y BlockIndex=3 Nodes=n[1-6] BlockSize=6
"""


@pytest.mark.parametrize(
    ("text", "options", "sizes"),
    [
        (TREE_YAML, [], [8, 2, 3]),
        (TREE_YAML.replace("\n", "\r\n"), [], [8, 2, 3]),
        (BLOCK_YAML, [], [8, 3, 2]),
        (FLAT_YAML + BLOCK_YAML + TREE_YAML[4:], [], [8, 2, 3]),
        (TREE_YAML + BLOCK_YAML, ["--topology=racks"], [8, 3, 2]),
        (TREE_YAML, ["--nodes=n[1-4]"], [8, 2, 2]),
        (SCONTROL_TREE, [], [8, 2, 3]),
        (SCONTROL_TREE.replace(" Switches=s[1-4]", ""), [], [8, 2, 3]),
        (f"me@login:~$ scontrol show topology\n{SCONTROL_TREE}me@login:~$ ", [], [8, 2, 3]),
        (SCONTROL_BLOCKS, [], [8, 3, 2]),
    ],
)
def test_topology_yaml_and_what_scontrol_prints(switchyard, text, options, sizes):
    assert [tier["size"] for tier in tiers(switchyard, text, *options)] == sizes


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (FLAT_YAML, [], 'in:1: the topology plain has no "tree" or "block"'),
        (FLAT_YAML + BLOCK_YAML, [], "one of plain, racks with --topology"),
        (TREE_YAML, ["--topology=fabrik"], 'did you mean "fabric"'),
        (TREE_YAML.replace("children", "childs"), [], "in:7: unknown key"),
        (TREE_YAML.replace("s[1-3]", "s[1-4]"), [], "in:6: the switch s4 is not defined"),
        (TREE_YAML.replace("n4]}", "n4"), [], "is not YAML"),
        (SCONTROL_TREE, ["--topology=fabric"], "leave out --topology"),
        (SCONTROL_TREE + SCONTROL_BLOCKS, [], "in:6: has both switches and blocks"),
        ("RingName=r RingIndex=0 Nodes=n[1-4]\n", [], "only trees and blocks"),
    ],
)
def test_a_topology_that_cannot_be_read_is_named(switchyard, text, options, words):
    switchyard.write("in", text)
    assert_says(switchyard.refused("import", "in", *LIKE, *options), words)


def test_a_leaf_without_nodes_is_noted(switchyard):
    switchyard.write("in", SCONTROL_TREE)
    assert_says(switchyard("import", "in", *LIKE).stdout, "list no nodes: s4")
