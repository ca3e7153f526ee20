"""Routers written in Python, as a script that is also the program."""

import json
import sys

import model_oracle
import numpy as np
import pytest
import switchyard as sy
from harness import (
    CHECKOUT,
    PROGRAM,
    Switchyard,
    assert_bitwise_equal,
    assert_close,
    assert_equal,
    assert_says,
)
from language import PROBE, arrays, assert_gradients, assert_same_training, checkpoint_of

import released

ROUTERS = '''
import json
import numpy as np
import switchyard

@switchyard.router("plain")
class Plain:
    def select(self, x):
        return np.argsort(-x.logits, kind="stable")[:, : x.top_k]

@switchyard.router("threshold")
class Threshold:
    settings = {"above": 1.5}
    def select(self, x):
        return x.scores * x.experts > x.settings["above"]

@switchyard.router("global-loss")
class GlobalLoss:
    settings = {"weight": 0.7}
    def count(self, x):
        return x.chosen.sum(0)
    def loss(self, x):
        slope = x.settings["weight"] * x.experts * x.sums / x.sums.sum() / x.tokens
        return (x.scores * slope).sum(), x.softmax_backward(slope)

@switchyard.router("sign-bias")
class SignBias:
    state_is_bias = True
    def count(self, x):
        return x.chosen.sum(0)
    def update(self, step):
        return step.state + np.float32(0.05) * np.sign(step.sums.mean() - step.sums)

@switchyard.router("tired")
class Tired:
    """Each node avoids the experts that it has used."""
    scope = "node"
    def start(self, experts, settings):
        return np.zeros((2, experts))
    def adjust(self, x):
        return x.logits - x.state[0] / 50
    def count(self, x):
        return np.stack([x.chosen.sum(0), np.ones(x.experts)])
    def update(self, step):
        return step.state + step.sums

@switchyard.router("witness")
class Witness:
    def adjust(self, x):
        names = "step layer device node ids documents domains expert_devices expert_nodes".split()
        with open(f"seen-{x.step}-{x.layer}-{x.device}.json", "w") as file:
            json.dump({name: np.asarray(getattr(x, name)).tolist() for name in names}, file)
        return x.logits
'''
MAIN = "\nswitchyard.main()\n"


class Script(Switchyard):
    def __init__(self, folder, text):
        super().__init__(folder)
        self.script = self.write("mine.py", text + MAIN)
        self.environment |= {"PYTHONPATH": str(CHECKOUT / "python"), "SWITCHYARD": str(PROGRAM)}

    def start(self, *arguments, **options):
        return super().start(*arguments, program=(sys.executable, self.script), **options)


@pytest.fixture
def script(switchyard):
    own = Script(switchyard.folder, ROUTERS)
    own._numbers = switchyard._numbers
    yield own
    own.end_all()


def test_top_k_and_the_bias_in_python_train_to_the_built_in_bits(switchyard, script, tiny):
    assert_same_training(
        script.run(tiny | {"routing.rule": "plain"}, ranks=2), switchyard.run(tiny)
    )
    ours = script.run(tiny | {"balance.method": "none", "balance.custom": "sign-bias"})
    built_in = switchyard.run(tiny | {"balance.method": "bias", "balance.bias_rate": 0.05})
    assert_bitwise_equal(ours, built_in, ("routing", "execute", "validation"))
    assert_equal(*(arrays(checkpoint_of(run))["router_bias"] for run in (ours, built_in)))


def test_a_loss_with_sums_is_the_global_auxiliary_loss(switchyard, script, tiny):
    tiny |= PROBE | {"train.micro_batches": 2}
    ours = script.run(tiny | {"balance.method": "none", "balance.custom": "global-loss"}, ranks=3)
    s = switchyard.figures(ours.path)["settings"]
    s |= {"balance.method": "loss", "balance.scope": "global", "balance.weight": s["router.weight"]}
    weights, batches = arrays(checkpoint_of(ours)), model_oracle.batches_of(s, 0)
    assert_close(
        ours["balance/router_loss"][0],
        0.7 * model_oracle.training_step(s, weights, batches, 0).balance,
    )
    gradients = arrays(checkpoint_of(ours), "first_moment")
    assert_gradients(
        gradients, weights, lambda w: model_oracle.training_step(s, w, batches, 0).total
    )


@pytest.mark.parametrize("mode", ["plan", "execute"])
def test_a_loss_has_its_value_outside_training(script, mode):
    result = script.run(
        {"mode": mode, "balance.custom": "global-loss", "router.weight": 2}, ranks=2
    )
    assert_close(result["balance/router_loss"], 2 * result["balance/global"], 1e-6)


def test_state_is_summed_by_node_and_survives_a_checkpoint_and_a_move(switchyard, script, tiny):
    tiny |= {
        "routing.rule": "tired",
        "topology": switchyard.topology([2, 3]),
        "steps": 4,
        "placement.every": 2,
    }
    whole = script.run(tiny, ranks=3)
    state = arrays(checkpoint_of(whole))["state_of_tired"].reshape(2, 2, 2, 6)  # layer, node
    assert_equal(state[:, :, 0].sum(1), whole["routing/demand"].sum(0))
    assert_equal(state[:, :, 1], np.full((2, 2, 6), 4 * 2))  # steps × devices
    script.run(tiny | {"steps": 3}, output="part.h5")
    assert_same_training(script.run(tiny, "--resume", output="part.h5"), whole)
    generate = "generate", checkpoint_of(whole), "--prompt=hen", "--max-tokens=2"
    assert "has changed" not in script(*generate).stderr
    script.write("mine.py", ROUTERS + "# edited" + MAIN)
    assert "the router tired has changed" in script(*generate).stderr
    taught = tiny | {"routing.rule": "top-k", "train.teacher": str(checkpoint_of(whole))}
    assert "the router tired has changed" in script.run(taught).attrs["notes"]
    assert_says(
        switchyard.refused("generate", checkpoint_of(whole), "--prompt=hen"), '"tired"', "lacks"
    )


def test_a_router_adapts_on_a_released_model_alike_in_every_mode(switchyard, script, corpus):
    released.save(switchyard.folder / "model", "olmoe")
    s = released.CLEARED | {
        "routing.checkpoint": "model",
        "capacity.factor": "dropless",
        "steps": 3,
    }
    s |= {
        "batch.corpus": released.corpus_for(switchyard, corpus),
        "topology": switchyard.topology([2, 2]),
    }
    s |= {"routing.rule": "tired", "routing.adapt": True, "balance.custom": "global-loss"}
    inferred = script.run(s | {"mode": "infer"})
    assert (
        np.abs(inferred["infer/divergence"][0]).max() < 1e-6 < inferred["infer/divergence"][2].min()
    )
    for mode in ("plan", "execute"):
        other = script.run(s | {"mode": mode}, ranks=2)
        assert_bitwise_equal(other, inferred, ("routing", "traffic", "balance/router_loss"))


def test_a_selector_sees_its_tokens_and_where_the_experts_are(switchyard, script, corpus):
    s = {
        "mode": "plan",
        "routing.rule": "witness",
        "batch.corpus": str(corpus),
        "batch.domains": "one",
    }
    s |= {"topology": switchyard.topology([2, 2]), "placement.policy": "round-robin"}
    script.run(s)
    seen = json.loads((switchyard.folder / "seen-0-0-3.json").read_text())
    assert (seen["device"], seen["node"], len(seen["ids"])) == (3, 1, 32)
    assert seen["expert_devices"] == [0, 1, 2, 3] * 2
    assert seen["expert_nodes"] == [0, 0, 1, 1] * 2
    assert len(set(seen["domains"])) == 1
    assert seen["documents"][0] == 0
    assert set(np.diff(seen["documents"])) == {0, 1}


def test_a_sweep_varies_its_setting_and_only_its_own_source_repeats_a_result(switchyard, script):
    name = script.experiment(
        {"mode": "plan", "routing.rule": "threshold", "capacity.factor": "dropless"}
    )
    script("sweep", name, "-o", "all", "--vary=router.above=0,1.5,9")
    runs = json.loads(switchyard("show", "all", "--json").stdout)
    assert [run["settings"]["router.above"] for run in runs] == [0, 1.5, 9]
    assert [runs[i][key] for i in (0, 2) for key in ("choices_per_token", "unserved_rate")] == [
        8,
        0,
        0,
        1,
    ]
    assert "router.above" in switchyard("show", "all").stdout
    assert runs[1]["settings"]["routing.code_hash"].startswith("threshold:")

    result = runs[1]["file"]
    assert_says(switchyard.refused("run", result), 'no router "threshold"')
    script("run", result, "-o", "again.h5")
    switchyard("compare", result, "again.h5")
    script.write("mine.py", ROUTERS.replace("> x.settings", ">= x.settings") + MAIN)
    assert_says(script.refused("run", result, "-o", "new.h5"), "restore the router's source")
    script("run", result, "-o", "new.h5", '--set=routing.code_hash=""')
    assert "routing.code_hash" in switchyard("compare", result, "new.h5", status=1).stdout


def test_its_loss_is_drawn_beside_a_built_in_rules(script, tiny):
    settings = tiny | {"routing.rule": "threshold"}
    script.run(tiny, output="all/0.h5")
    own = [script.run(settings | {"router.above": a}, output=f"all/{a}.h5") for a in (1, 1.1)]
    table = script("show", "all").stdout
    assert_says(table, "router.above", "experts a token")
    folder = script.folder / "all"
    lines = {line.name: line for line in sy.figures.loss_against_time(folder).data}
    assert list(lines) == ["rule threshold", "rule top-k"]
    assert lines["rule threshold"].text == ("above 1", "above 1.1")
    wanted = [script.figures(result.path)["validation_loss"] for result in own]
    assert_close(lines["rule threshold"].y, wanted)
    script("report", "all", "-o", "all.html")
    assert sy.open_sweep(folder, []).sizes["router.above"] == 3

    # A run of edited code is no further seed of the old.
    script.write("mine.py", ROUTERS + "# edited" + MAIN)
    script.run(settings | {"router.above": 1, "seed": 9}, output="all/edited.h5")
    assert len(sy.figures.loss_against_time(folder).data) == 3


def faulty(folder, method, body):
    text = "import numpy as np, switchyard\n@switchyard.router('bad')\nclass Bad:\n"
    text += f"    def {method}(self, x):\n        {body}\n"
    return Script(folder, text)


def test_an_exception_on_one_rank_ends_all_with_its_traceback(switchyard):
    own = faulty(
        switchyard.folder, "select", "return [0] * (x.tokens // (x.device != 3 or x.step < 1))"
    )
    name = own.experiment({"routing.rule": "bad", "steps": 2})
    said = own("run", name, "-o", "out.h5", ranks=2, status=1).stderr
    assert said.count("Traceback") == said.count("ZeroDivisionError") == 1
    assert_says(
        said,
        'mine.py", line 5, in select',
        'error: step 1, layer 0, device 3: select of the router "bad"',
    )
    assert "_own_routers" not in said
    assert own.read("out.h5")["steps_done"] == 1


@pytest.mark.parametrize(
    ("method", "body", "words"),
    [
        ("select", "pass", "but it is None"),
        ("select", "return x.scores", "float32 of the shape (32, 8)"),
        ("select", "return np.full(x.tokens, 8)", "the experts are 0 to 7"),
        ("select", "return np.full(x.tokens, 2**32)", "far outside 0 to 7"),
        ("select", "return np.zeros((x.tokens, 2), int)", "the expert 0 twice"),
        ("select", "return np.zeros(x.tokens, int), -np.ones(x.tokens)", "must be finite, from 0"),
        ("select", "return np.zeros(x.tokens, int), np.ones(x.tokens, int)", "np.stack"),
        ("adjust", "return x.logits * np.nan", "must be finite"),
        ("loss", "return 1.0", "a pair (value, gradient)"),
        ("loss", "return 1.0, x.logits.T", "its gradient must be numbers of the shape (32, 8)"),
        ("count", "return [1, 2]", "its counts must be numbers of the shape (8,)"),
    ],
)
def test_bad_output_is_refused_by_name(switchyard, method, body, words):
    own = faulty(switchyard.folder, method, body)
    said = own("run", own.experiment({"routing.rule": "bad", "mode": "plan"}), status=1).stderr
    assert_says(said, f'{method} of the router "bad"', words)
    assert "Traceback" not in said


def test_run_and_sweep_stay_in_the_scripts_ranks(switchyard):
    calls = """
import sys
first = switchyard.run("experiment.toml", "a.h5", {"routing.rule": "plain"})
try:
    switchyard.run("experiment.toml", "a.h5")
except switchyard.Error as error:
    assert "a.h5" in str(error)
    both = switchyard.sweep("experiment.toml", "both", vary={"routing.rule": ["top-k", "plain"]})
    sys.stdout.write("still here\\n")
    sys.exit(0)
sys.exit(3)
"""
    own = Script(switchyard.folder, ROUTERS + calls)
    own.experiment()
    assert own(ranks=2).stdout == "still here\n" * 2  # no summary, and Python's prints arrive
    assert own.read("a.h5").attrs["ranks"] == 2
    assert_bitwise_equal(*map(own.read, (switchyard.folder / "both").glob("*.h5")))


def test_the_checker_tells_a_right_gradient_from_a_wrong_one(switchyard):
    class Squares:
        settings = {"factor": 2}  # noqa: RUF012

        def loss(self, x):
            return (x.scores**2).mean(), x.softmax_backward(
                x.settings["factor"] * x.scores / x.scores.size
            )

    assert sy.check_gradient(Squares) < 1e-3
    for factor, words in ((1, "off by 50%"), (0, "off by 100%")):
        with pytest.raises(sy.Error, match=words):
            sy.check_gradient(Squares, {"factor": factor})

    class Undefined:
        def loss(self, x):
            return np.nan, x.logits

    with pytest.raises(sy.Error, match="not finite"):
        sy.check_gradient(Undefined)
