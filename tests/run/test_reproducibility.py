"""How a job is spread over ranks, threads and vector code changes no bit of its result."""

import pytest
from harness import assert_bitwise_equal, assert_equal

# Odd widths leave a tail in every vector loop. Nodes of 5 leave a short last node.
TWELVE = {"devices": 12, "steps": 2, "model.layers": 2, "execute.backward": True}
TWELVE |= {"model.d_model": 37, "model.d_ff": 53, "batch.tokens_per_device": 24}
MIXES = {
    "top-8": {"model.experts": 30, "routing.top_k": 8, "capacity.factor": 1},
    "bf16, relayed, pooled": {"execute.precision": "bf16", "model.activation": "swiglu"}
    | {"model.experts": 17, "model.shared_experts": 1, "routing.top_k": 3}
    | {"routing.normalize": "after", "capacity.scope": "device", "capacity.factor": 0.8}
    | {"capacity.priority": "batch", "placement.policy": "random"}
    | {"exchange.wire": "per-device", "exchange.algorithm": "two-level"},
    "groups, padded, rerouted": {"model.activation": "geglu", "model.experts": 6}
    | {"routing.top_k": 2, "routing.second_threshold": 0.5, "routing.reroute_rounds": 2}
    | {"capacity.priority": "random", "capacity.group_tokens": 12, "capacity.factor": 1}
    | {"placement.group_size": 4, "exchange.wire": "padded"},
    "bf16, replicas, sampled": {"execute.precision": "bf16", "routing.source": "zipf"}
    | {"model.experts": 4, "routing.top_k": 2, "capacity.scope": "expert"}
    | {"placement.policy": "file", "placement.file": "places.json"},
}


@pytest.fixture(params=MIXES)
def mix(request, switchyard):
    switchyard.write("places.json", '{"devices": 6, "phy2log": [[0,1, 0,2, 3,-1, 0,1, 2,0, -1,3]]}')
    return TWELVE | MIXES[request.param] | {"topology": switchyard.topology([5, 3])}


def test_ranks_and_threads_change_no_bit(switchyard, mix):
    alone = switchyard.run(mix, "--threads", 1)
    for ranks, threads in [(1, 1), (1, 2), (2, 2), (3, 1), (5, 2), (12, 1)]:
        spread = switchyard.run(mix, "--threads", threads, ranks=ranks)
        assert (spread.attrs["ranks"], spread.attrs["threads"]) == (ranks, threads)
        assert_bitwise_equal(spread, alone)


def test_instruction_sets_change_no_bit(switchyard, mix):
    fastest = switchyard.run(mix)
    names = switchyard.instruction_sets()
    assert fastest.attrs["instruction_set"] in names
    for name in set(names) - {"AVX512-BF16", "AMX"}:  # those are for the native kernels alone
        result = switchyard.run(mix, "--instruction-set", name)
        assert result.attrs["instruction_set"] == name
        assert_bitwise_equal(result, fastest)


def test_checksum_depends_on_what_is_computed(switchyard):
    changes = [{}, {"seed": 1}, {"execute.backward": True}, {"execute.precision": "bf16"}]
    changes += [{"model.layers": 2}, {"routing.scale": 1.000001}]
    runs = [switchyard.run({"steps": 2} | change) for change in changes]
    assert len({checksum for run in runs for checksum in run["execute/checksum"]}) == 2 * len(runs)


@pytest.mark.parametrize(
    ("wire", "algorithm", "precision"),
    [
        ("exact", "direct", "fp32"),
        ("padded", "direct", "bf16"),
        ("per-device", "direct", "fp32"),
        ("exact", "two-level", "bf16"),
        ("padded", "two-level", "fp32"),
        ("per-device", "two-level", "bf16"),
    ],
)
def test_recorded_traffic_is_what_the_transport_was_given(switchyard, wire, algorithm, precision):
    s = {"topology": switchyard.topology([3, 2]), "devices": 5, "steps": 2, "model.layers": 2}
    s |= {"routing.top_k": 3, "exchange.wire": wire, "exchange.algorithm": algorithm}
    s |= {"model.precision": precision, "execute.precision": precision, "execute.backward": True}
    result = switchyard.run(s, ranks=5)
    sent, received = result["traffic/sent"], result["traffic/received"]
    assert (sent > 0).all()
    assert_equal(result["measured/dispatch_bytes"], sent)
    # Combine returns what dispatch brought, and the backward pass does both again.
    assert_equal(result["measured/bytes"], 2 * (sent + received))
