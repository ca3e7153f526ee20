"""The language model's forward pass and losses in float64, from the written rules alone.

`s` is a result's settings, by dotted key, and `w` a checkpoint's arrays.
"""

from functools import cache
from itertools import islice
from types import SimpleNamespace

import numpy as np
import oracle
import replay
import rules
from replay import Batch, Stream

INPUT_DROPOUT, DROPOUT = 46, 47  # their places in `Purpose`
NODE = 2  # the devices of a node, where locality is tested


def softmax(z):
    e = np.exp(z - z.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def logsumexp(z):
    return np.log(np.exp(z - z.max(-1, keepdims=True)).sum(-1)) + z.max(-1)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


SCORES = {
    "softmax": softmax,
    "sigmoid": sigmoid,
    "sqrt-softplus": lambda z: np.sqrt(np.log(1 + np.exp(z))),
}


def norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight[0, 0]


def activate(kind, pre):
    if kind == "relu":
        return np.maximum(pre, 0)
    x, linear = np.split(pre, 2, -1)
    if kind == "swiglu":
        return x * sigmoid(x) * linear
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2 * linear


@cache
def uniforms(stream, count, first_block=0):
    return np.array(list(islice(stream.words(first_block), count))) / 2**32


@cache
def normals(stream, count):
    x, y = (2 * uniforms(stream, 4 * count + 64) - 1).reshape(-1, 2).T
    square = x * x + y * y
    return (x[square < 1] * np.sqrt(-2 * np.log(square[square < 1]) / square[square < 1]))[:count]


def attention(s, w, block, x, places):
    def heads(y, count=s["model.heads"]):
        return y.reshape(*y.shape[:2], count, -1).swapaxes(1, 2)

    def rotated(y):
        n = y.shape[-1] // 2
        turned = (y[..., :n] + 1j * y[..., n : 2 * n]) * np.exp(
            1j * places[:, None, :, None] * 1e4 ** (-np.arange(n) / n)
        )
        return np.concatenate([turned.real, turned.imag, y[..., 2 * n :]], -1)

    def latent(of):
        return norm(x @ w[f"w_{of}_down"][block, 0], w[f"{of}_gain"][block])

    x = norm(x, w["attention_gain"][block])
    queries = heads((latent("query") if s["model.query_rank"] else x) @ w["w_query"][block, 0])
    if s["model.kv_rank"]:
        # DeepSeek-V2, equations 14 to 18, with each head's RoPE part first.
        rope, own = s["model.rope_width"], s["model.head_width"] - s["model.rope_width"]
        both = latent("key_value") @ w["w_key_value"][block, 0]
        keys, values = map(heads, np.split(both, [s["model.heads"] * own], -1))
        shared = rotated(heads(x @ w["w_key_rope"][block, 0], 1))
        keys = np.concatenate([shared.repeat(s["model.heads"], 1), keys], -1)
        queries = np.concatenate([rotated(queries[..., :rope]), queries[..., rope:]], -1)
    else:
        groups = s["model.kv_heads"] or s["model.heads"]
        keys, values = (
            heads(half, groups).repeat(s["model.heads"] // groups, 1)
            for half in np.split(x @ w["w_key_value"][block, 0], 2, -1)
        )
        queries, keys = rotated(queries), rotated(keys)
    scores = queries @ keys.swapaxes(2, 3)
    behind = np.subtract.outer(*[np.arange(x.shape[1])] * 2)
    seen = ((behind >= 0) & (behind <= places[..., None]))[:, None]
    mixed = softmax(np.where(seen, scores / np.sqrt(keys.shape[-1]), -np.inf)) @ values
    return mixed.swapaxes(1, 2).reshape(*x.shape[:2], -1) @ w["w_attention_out"][block, 0]


class Forward:
    """One batch through the model. Without a `step` it is not training, and is one device's."""

    def __init__(self, s, w, batch, step=None, micro_batch=0, masks=None):
        self.s, self.w, self.batch, self.step, self.micro_batch = s, w, batch, step, micro_batch
        self.masks = masks  # [layer, domain, expert], true where an expert may not be used
        self.devices = 1 if step is None else s["devices"]
        self.layers = []
        x = norm(self.last_stream(), w["final_gain"][0])
        if s["whole.tied_embeddings"]:
            self.logits = x / np.sqrt(x.shape[-1]) @ w["embedding"][0, 0].T
        else:
            self.logits = x @ w["unembedding"][0, 0]
        right = np.take_along_axis(self.logits, batch.targets[..., None], -1)[..., 0]
        self.losses = (logsumexp(self.logits) - right)[batch.targets >= 0]

    def last_stream(self):
        s, w, batch = self.s, self.w, self.batch
        x = w["embedding"][0, 0][batch.ids]
        blocks = len(w["attention_gain"])
        x = self.dropped(x, 2 * blocks)
        dense, block, layer = s["model.dense_blocks"] or [], 0, 0
        while layer < s["model.layers"] or block in dense:
            x = x + self.dropped(attention(s, w, block, x, batch.places), 2 * block)
            if (block + 1) % s["model.moe_every"] == 0 and block not in dense:
                out = self.moe(layer, x.reshape(-1, x.shape[-1])).reshape(x.shape)
                layer += 1
            else:
                n = block - layer
                out = self.network(norm(x, w["dense_gain"][n]), "dense_", n, 2 * block + 1)
            x = x + self.dropped(out, 2 * block + 1)
            block += 1
        return x

    def dropped(self, x, branch, hidden=False):
        """Dropout outside the experts. The embedding counts as the branch after the last."""
        rate = self.s.get("train.dropout")
        if self.step is None or not rate or branch is None:
            return x
        return (
            x
            * (self.draw(uniforms, DROPOUT, 4 * branch + 2 * hidden, x.shape) >= rate)
            / (1 - rate)
        )

    def network(self, x, prefix, layer, branch=None):
        hidden = activate(self.s["model.activation"], x @ self.w[prefix + "w_in"][layer, 0])
        hidden = self.dropped(hidden, branch, hidden=True)
        return hidden @ self.w[prefix + "w_out"][layer, 0]

    def streams(self, purpose, layer):
        return [
            Stream(self.s["seed"], purpose, self.step or 0, layer, self.micro_batch, d)
            for d in range(self.devices)
        ]

    def draw(self, kind, purpose, layer, shape):
        count = np.prod(shape) // self.devices
        return np.reshape([kind(stream, count) for stream in self.streams(purpose, layer)], shape)

    def shares(self, logits):
        scores = SCORES[self.s["routing.score"]](logits)
        return scores, scores / scores.sum(-1, keepdims=True)

    def masked(self, layer, logits):
        masked = np.zeros(logits.shape, bool)
        pool, k, experts = self.s["routing.pool"], self.s["routing.top_k"], logits.shape[1]
        if self.masks is not None:
            return self.masks[layer][self.batch.domains.ravel()]
        if (self.step is None and self.s.get("mode", "train") == "train") or pool == "none":
            return masked
        words = [stream.words() for stream in self.streams(replay.POOL_SIZE, layer)]
        starts = np.flatnonzero(self.batch.places.ravel() == 0)
        for rows in np.split(np.arange(len(logits)), starts[1:]):
            own = words[rows[0] * self.devices // len(logits)]
            size = (
                k + ((next(own) << 32 | next(own)) * (experts - k + 1) >> 64)
                if pool == "random"
                else pool
            )
            order = np.argsort(-self.shares(logits[rows])[1].sum(0), kind="stable")
            masked[np.ix_(rows, order[size:])] = True
        return masked

    def gate(self, layer, x):
        s, w, training = self.s, self.w, self.step is not None
        if training and s["routing.jitter"]:
            x = x * (
                1
                + s["routing.jitter"]
                * (2 * self.draw(uniforms, replay.GATE_JITTER, layer, x.shape) - 1)
            )
        if training and (rate := s.get("routing.input_dropout")):
            x = x * (self.draw(uniforms, INPUT_DROPOUT, layer, x.shape) >= rate) / (1 - rate)
        logits = x @ w["router"][layer, 0]
        if training and s["routing.noisy"]:
            spread = np.logaddexp(0, x @ w["router_noise"][layer, 0])
            logits = logits + spread * self.draw(normals, replay.GATE_NOISE, layer, logits.shape)
        masked = self.masked(layer, logits)
        logits = np.where(masked, -700, logits)
        scores, shares = self.shares(logits)
        steered = logits + self.steering(layer, logits.shape)
        preferred = self.shares(steered)[0]
        keys = np.where(
            masked,
            -np.inf,
            preferred + (w["router_bias"][layer, 0, 0] if "router_bias" in w else 0),
        )
        groups = keys.reshape(len(x), s["routing.expert_groups"], -1)
        worst = np.argsort(-np.sort(groups)[..., -2:].sum(-1), kind="stable")[
            :, s["routing.groups_kept"] :
        ]
        np.put_along_axis(groups, worst[..., None], -np.inf, 1)
        ids = np.argsort(-keys, kind="stable")[:, : s["routing.top_k"]]
        if s.get("routing.rule", "top-k") != "top-k":
            parts = (
                np.split(a, self.devices)
                for a in (steered, preferred, ~masked, self.batch.ids.ravel())
            )
            ids = np.concatenate([self.select(*own, layer) for own in zip(*parts, strict=True)])
        chosen = np.take_along_axis(scores, ids, 1) * (ids >= 0)
        if s.get("routing.rule") == "hash":
            chosen = np.full(ids.shape, 1 / s["routing.top_k"])
        return SimpleNamespace(
            logits=logits, shares=shares, ids=ids, scores=chosen, all_scores=scores
        )

    def select(self, *arguments):
        return rules.select(self.s, *arguments)

    def steering(self, layer, shape):
        """What is added to the logits for the choice only."""
        s, offsets = self.s, np.zeros(shape)
        if s.get("routing.locality"):
            size = s["placement.group_size"]
            devices = np.arange(shape[0]) * self.devices // shape[0]
            for place, held in enumerate(
                oracle.place(s["placement.policy"], s["model.experts"], size)
            ):
                away = (devices // size * size + place) // NODE != devices // NODE
                offsets[np.ix_(away, held)] -= s["routing.locality"]
        if self.step is not None and s.get("routing.exploration") == "sample":
            offsets -= np.log(
                -np.log(self.draw(uniforms, rules.EXPLORATION, layer, shape) + 2**-33)
            )
        return offsets

    def admitted(self, gate):
        if self.step is None:
            return gate.ids >= 0
        s, size = self.s, self.s["placement.group_size"]
        held = oracle.place(s["placement.policy"], s["model.experts"], size)
        shape = (self.devices // size, size, -1, gate.ids.shape[1])
        free = gate.ids >= s["model.experts"]
        if s["capacity.factor"] != "dropless" and (
            s.get("model.zero_experts") or (gate.ids < 0).any()
        ):
            outputs = {"model.experts": gate.logits.shape[1]}
            s = s | {"capacity.slots": oracle.slots_for(s | outputs, len(gate.ids) // self.devices)}
        routed = np.where(free, -1, gate.ids)
        groups = zip(routed.reshape(shape), gate.scores.reshape(shape), strict=True)
        return free | np.reshape([oracle.admit(s, *group, held)[0] for group in groups], free.shape)

    def dropout(self, layer, shape):
        rate = self.s["train.expert_dropout"]
        if self.step is None or rate == 0:
            return 1
        width = -(-shape[2] // 4) * 4  # a row starts a new block of four words
        drawn = self.draw(uniforms, replay.EXPERT_DROPOUT, layer, (*shape[:2], width))
        return (drawn[..., : shape[2]] >= rate) / (1 - rate)

    def moe(self, layer, before):
        s, w = self.s, self.w
        x = norm(before, w["gain"][layer])
        gate = self.gate(layer, x)
        gate.kept = self.admitted(gate)
        weights = gate.scores * gate.kept
        if s["routing.normalize"] != "none":
            total = (gate.scores if s["routing.normalize"] == "before" else weights).sum(
                1, keepdims=True
            )
            weights = weights / np.where(total > 0, total, 1)
        weights = weights[..., None] * s["routing.scale"]
        inner, outer = (
            (weights, gate.kept[..., None])
            if s["routing.weight_on"] == "input"
            else (np.ones_like(weights), weights)
        )
        free = gate.ids >= s["model.experts"]
        routed = np.where(free, 0, gate.ids)
        sent = x @ w["latent_down"][layer, 0] if "latent_down" in w else x
        hidden = activate(
            s["model.activation"],
            np.einsum("tkd,tkdf->tkf", sent[:, None] * inner, w["w_in"][layer][routed]),
        )
        hidden = hidden * self.dropout(layer, hidden.shape)
        gate.answers = outer * np.einsum("tkf,tkfd->tkd", hidden, w["w_out"][layer][routed])
        if "latent_up" in w:
            gate.answers = gate.answers @ w["latent_up"][layer, 0]
        gate.answers = np.where(free[..., None], weights * x[:, None], gate.answers)
        out = gate.answers.sum(1) + (
            self.network(x, "shared_", layer) if s["model.shared_experts"] else 0
        )
        gate.before, gate.after = before, before + out
        self.layers.append(gate)
        return out


def balance_loss(gates, parts, block):
    """The mean over `parts` of the last gate's tokens. With a `block`, so many parts add up their
    counts, over all the gates."""
    experts = gates[-1].shares.shape[1]
    counts = sum(
        np.eye(experts + 1, experts)[gate.ids].reshape(parts, -1, experts).sum(1)
        for gate in gates[0 if block else -1 :]
    )
    if block:
        counts = np.array([counts[p - p % block :][:block].sum(0) for p in range(parts)])
    mean_scores = gates[-1].shares.reshape(parts, -1, experts).mean(1)
    return experts * (counts / counts.sum(1, keepdims=True) * mean_scores).sum(1).mean()


def training_step(s, w, batches, step, node=8, masks=None, kind=Forward):
    """The cross-entropy, the unweighted losses by layer, and the `total` that training lowers."""
    forwards = [kind(s, w, batch, step, i, masks) for i, batch in enumerate(batches)]
    devices, method = s["devices"], s["balance.method"]
    scope = {"bias": "global", "quantile": "global", "none": "local", "loss": s["balance.scope"]}[
        method
    ]
    parts = len(batches[0].ids) if scope == "sequence" else devices
    block = {"sequence": 0, "local": 0, "global": devices}.get(scope, node)
    balance, local, z = np.zeros((3, s["model.layers"]))
    for layer in range(s["model.layers"]):
        gates = [forward.layers[layer] for forward in forwards]
        for i, gate in enumerate(gates):
            balance[layer] += balance_loss(gates[: i + 1], parts, block) / len(gates)
            local[layer] += balance_loss([gate], devices, 0) / len(gates)
            z[layer] += np.mean(logsumexp(gate.logits) ** 2) / len(gates)
    loss = np.concatenate([forward.losses for forward in forwards]).mean()
    total = loss + s["balance.z_weight"] * z.mean()
    total += s["balance.weight"] * balance.mean() if method == "loss" else 0
    total += s["balance.local_weight"] * local.mean() if method != "none" else 0
    logs = [g.logits - logsumexp(g.logits)[:, None] for f in forwards for g in f.layers]
    total -= s.get("balance.entropy_weight", 0) * np.mean(
        [(np.exp(z) * z).sum(1).mean() for z in logs]
    )
    return SimpleNamespace(loss=loss, balance=balance, z=z, total=total, forwards=forwards)


def batches_of(s, step):
    text = replay.Text(s["batch.corpus"], s["seed"], s["batch.sequence_length"])
    sequences = s["devices"] * s["batch.tokens_per_device"] // s["batch.sequence_length"]
    count = s["train.micro_batches"]
    return [text.batch(step * count + i, sequences) for i in range(count)]


def read(s, w, tokens, domain=0, masks=None):
    """A document, a sequence at a time."""
    targets = np.append(tokens[1:], -1)
    for first in range(0, len(tokens), s["batch.sequence_length"]):
        at = np.arange(first, min(len(tokens), first + s["batch.sequence_length"]))[None]
        yield Forward(
            s, w, Batch(tokens[at], targets[at], at - first, np.full(at.shape, domain)), masks=masks
        )


def block_masks(s, domains):
    """Each domain may use one block of consecutive experts."""
    experts = np.arange(s["model.experts"])
    return np.array(
        [[~np.isin(experts, own) for own in np.array_split(experts, domains)]] * s["model.layers"]
    )
