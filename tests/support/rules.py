"""The built-in selectors in numpy, from their papers. Each takes one device's tokens.

Choices are [token, choice] with the best first, and -1 where a token has fewer than the widest.
"""

import numpy as np
import replay

HASH_TABLE, EXPLORATION = 44, 45  # their places in `Purpose`


def best_first(keys, chosen):
    ids = np.argsort(-np.where(chosen, keys, -np.inf), kind="stable")
    return np.where(np.take_along_axis(chosen, ids, 1), ids, -1)


def top_k(keys, k):
    return np.argsort(-keys, kind="stable")[:, :k]


def expert_choice(scores, k, allowed):
    tokens, experts = scores.shape
    chosen = np.zeros(scores.shape, bool)
    takers = np.argsort(-np.where(allowed, scores, -1), axis=0, kind="stable")
    np.put_along_axis(chosen, takers[: -(-k * tokens // experts)], True, 0)
    return best_first(scores, chosen & allowed)


def top_p(scores, p, allowed):
    ids = top_k(scores, scores.shape[1])
    shares = np.take_along_axis(scores, ids, 1) / scores.sum(1, keepdims=True)
    needed = shares.cumsum(1) - shares < p
    return np.where(needed & np.take_along_axis(allowed, ids, 1), ids, -1)


def sinkhorn(logits, k):
    plan = np.exp(logits - logits.max(1, keepdims=True))
    for _ in range(200):
        plan /= plan.sum(1, keepdims=True)
        plan /= np.maximum(plan.sum(0), 1e-250)
    return top_k(plan, k)


def hashed(token_ids, layer, k, allowed):
    def row(word, own):
        words, found = replay.Stream(0, HASH_TABLE, layer=layer, owner=int(word)).words(), []
        while len(found) < k:
            expert = (next(words) << 32 | next(words)) * len(own) >> 64
            found += [expert] if own[expert] and expert not in found else []
        return found

    return np.array([row(*pair) for pair in zip(token_ids, allowed, strict=True)])


def select(s, logits, scores, allowed, token_ids=None, layer=0):
    k = s["routing.top_k"]
    ids = {
        "expert-choice": lambda: expert_choice(scores, k, allowed),
        "top-p": lambda: top_p(scores, s["routing.top_p"], allowed),
        "sinkhorn": lambda: sinkhorn(logits, k),
        "hash": lambda: hashed(token_ids, layer, k, allowed),
    }[s["routing.rule"]]()
    return ids[:, : s.get("routing.max_k")]


def quantile_bias(scores, bias, k):
    """The bias after one step; `scores` is [batch, token, expert]."""
    _, tokens, experts = scores.shape
    thresholds = -np.sort(-(scores + bias))[..., k, None]
    margins = -np.sort(-(scores - thresholds), 1)[:, k * tokens // experts].mean(0)
    return margins.mean() - margins


def counts_of(ids, experts):
    return np.bincount(ids[ids >= 0], minlength=experts)
