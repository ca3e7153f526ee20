"""The drops that a run's capacity would cause if every expert were equally likely."""

import math

import numpy as np

from switchyard._runs import Run


def overflow(tokens: int, experts: int, top_k: int, joined: int, slots: float) -> float:
    """E[(X − slots)⁺] / E[X], where X counts the tokens' choices that fall on `joined` experts."""
    ways = [
        math.comb(joined, j) * math.comb(experts - joined, top_k - j)
        for j in range(min(top_k, joined) + 1)
    ]
    one = [count / math.comb(experts, top_k) for count in ways]
    mean = tokens * top_k * joined / experts
    # X's law is that of one token to the power of all, on a circle far wider than its spread.
    size = 2 ** math.ceil(math.log2(32 * math.sqrt(mean) + 64 + len(one)))
    chances = np.fft.irfft(np.fft.rfft(one, size) ** tokens, size)
    first = max(0, round(mean) - size // 2)
    counts = first + (np.arange(size) - first) % size
    return max(0.0, float(chances @ np.maximum(counts - slots, 0)) / mean)


def uniform_drop_rate(run: Run) -> float:
    """NaN where devices pool unequal numbers of experts, or tokens do not want k slots each."""
    s = run.settings
    other_choices = abs(run.number("choices_per_token") / s["routing.top_k"] - 1) > 0.01
    if s["model.zero_experts"] or (other_choices and not s["routing.second_threshold"]):
        return math.nan
    experts, top_k, group = s["model.experts"], s["routing.top_k"], s["placement.group_size"]
    joined = max(1, experts // group) if s["capacity.scope"] == "device" else 1
    if s["capacity.scope"] == "device" and experts > group and experts % group:
        return math.nan
    slots, factors, weights = (
        run.read(f"routing/{name}")[0] for name in ("slots", "effective_factor", "tokens")
    )
    if np.isnan(slots).any():
        return 0.0
    layers = list(zip(np.rint(slots * experts / (top_k * factors)).astype(int), slots, strict=True))
    rates = {
        one: overflow(int(one[0]), experts, top_k, joined, one[1] * joined) for one in set(layers)
    }
    return float(np.average([rates[one] for one in layers], weights=weights))
