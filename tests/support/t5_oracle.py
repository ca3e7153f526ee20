"""T5 and its span corruption in float64, from the paper and the written rules."""

import math
from types import SimpleNamespace

import h5py
import model_oracle
import numpy as np
import replay
from model_oracle import norm, softmax

SPANS = 35  # its place in `Purpose`


def sizes(s, tokens):
    noise = min(max(1, round(tokens * s["batch.noise_density"])), tokens // 2)
    return noise, max(1, round(noise / s["batch.mean_span"]))


def text_length(s):
    length = s["batch.sequence_length"]
    return max(n for n in range(2, 3 * length) if n - np.subtract(*sizes(s, n)) + 1 <= length)


def corrupt(s, text, first_sentinel, stream):
    """The encoder's input, and the decoder's start token and targets."""
    words = stream.words()

    def lengths(total, parts):
        borders = [0]
        for gap in range(1, total):
            if (next(words) << 32 | next(words)) * (total - gap) >> 64 < parts - len(borders):
                borders.append(gap)
        return np.diff([*borders, total])

    noise, spans = sizes(s, len(text))
    turns = np.stack([lengths(len(text) - noise, spans), lengths(noise, spans)], 1)
    parts = np.split(text, turns.cumsum()[:-1])
    marks, end = first_sentinel - np.arange(spans), s["model.end_token"]
    kept = [token for i in range(spans) for token in (*parts[2 * i], marks[i])]
    cut = [token for i in range(spans) for token in (marks[i], *parts[2 * i + 1])]
    return [*kept, end], [s["model.start_token"], *cut, end]


def batch_of(inputs, outputs, domains=0):
    def text(ids):
        places = np.broadcast_to(np.arange(ids.shape[1]), ids.shape)
        return SimpleNamespace(
            ids=ids, places=places, domains=np.broadcast_to(np.reshape(domains, (-1, 1)), ids.shape)
        )

    outputs = np.array(outputs)
    batch = text(outputs[:, :-1])
    batch.targets, batch.source = outputs[:, 1:], text(np.array(inputs))
    return batch


def first_sentinel_of(s):
    with h5py.File(s["batch.corpus"]) as file:
        return file.attrs["vocabulary"] + 99


def batches_of(s, step):
    text = replay.Text(s["batch.corpus"], s["seed"], text_length(s))
    sequences = s["devices"] * s["batch.tokens_per_device"] // s["batch.sequence_length"]
    count, sentinel = s["train.micro_batches"], first_sentinel_of(s)
    batches = []
    for number in range(step * count, (step + 1) * count):
        plain = text.batch(number, sequences)
        streams = [
            replay.Stream(s["seed"], SPANS, owner=number * sequences + i) for i in range(sequences)
        ]
        pairs = [
            corrupt(s, *one) for one in zip(plain.ids, [sentinel] * sequences, streams, strict=True)
        ]
        longest = np.take_along_axis(plain.domains, plain.places.argmax(1)[:, None], 1)
        batches.append(batch_of(*zip(*pairs, strict=True), longest))
    return batches


def bucket(ahead, count, limit, both_ways):
    first = count // 2 if both_ways and ahead > 0 else 0
    count, distance = (count // 2, abs(ahead)) if both_ways else (count, max(-ahead, 0))
    exact = count // 2
    if distance < exact:
        return first + distance
    further = math.log(distance / exact) / math.log(limit / exact) * (count - exact)
    return first + min(exact + int(further + 1e-9), count - 1)


def has_experts(s, side, block):
    every = s["model.moe_every"]
    if side == "decoder":
        every = s.get("model.decoder_moe_every") or every
    return every == 1 or block % every == 1


class Forward(model_oracle.Forward):
    def attend(self, kind, number, x, memory=None, bias=0):
        def heads(y):
            return y.reshape(*y.shape[:2], self.s["model.heads"], -1).swapaxes(1, 2)

        w = {
            name: self.w[kind + name][number, 0]
            for name in ("w_query", "w_key_value", "w_attention_out")
        }
        x = norm(x, self.w[kind + "attention_gain"][number])
        keys, values = map(
            heads, np.split((x if memory is None else memory) @ w["w_key_value"], 2, -1)
        )
        mixed = softmax(heads(x @ w["w_query"]) @ keys.swapaxes(2, 3) + bias) @ values
        return mixed.swapaxes(1, 2).reshape(*x.shape[:2], -1) @ w["w_attention_out"]

    def bias(self, side, length):
        s, places = self.s, np.arange(length)
        ahead = places - places[:, None]
        rule = s["model.position_buckets"], s["model.position_distance"], side == "encoder"
        buckets = np.array([bucket(a, *rule) for a in range(-length, length)])[ahead + length]
        table = self.w["position_bias"][int(side == "decoder")].reshape(-1, s["model.heads"])
        return np.where(
            (ahead > 0) & (side == "decoder"), -np.inf, table[buckets].transpose(2, 0, 1)
        )

    def stack(self, side, text, memory):
        s, w = self.s, self.w
        self.batch = text
        table = w.get(f"{side}_embedding", w["embedding"])
        x, bias = table[0, 0][text.ids], self.bias(side, text.ids.shape[1])
        for own in range(s[f"model.{side}_blocks"]):
            block = own + (s["model.encoder_blocks"] if side == "decoder" else 0)
            x = x + self.attend("", block, x, bias=bias)
            if side == "decoder":
                x = x + self.attend("cross_", own, x, memory)
            if has_experts(s, side, own):
                x = x + self.moe(len(self.layers), x.reshape(-1, x.shape[-1])).reshape(x.shape)
            else:
                n = block - len(self.layers)
                x = x + self.network(norm(x, w["dense_gain"][n]), "dense_", n)
        return x

    def last_stream(self):
        s, batch = self.s, self.batch
        memory = norm(self.stack("encoder", batch.source, None), self.w["encoder_gain"][0])
        if group := s.get("capacity.group_tokens"):
            sequences = group // s["batch.sequence_length"]
            self.s = s | {"capacity.group_tokens": sequences * batch.ids.shape[1]}
        return self.stack("decoder", batch, memory)


def logits(s, w, prompt, tokens):
    """Of each of the decoder's tokens, given those before it."""
    return Forward(s, w, batch_of([prompt], [[s["model.start_token"], *tokens]])).logits[0]
