"""A few sentences on what some runs show. They are plain text."""

import json
import math
from collections.abc import Iterator

from switchyard._program import call
from switchyard._runs import SEED, Point, Run, points_of
from switchyard._uniform import uniform_drop_rate
from switchyard.figures._capacity import FACTOR, has_factor
from switchyard.figures._drawing import TIMES, unit_for
from switchyard.figures._job import is_job, job_step
from switchyard.figures._quality import added_loss, has_quality

FEW_DROPS = 0.01
CAUSES = {"ideal": "compute at an even load", "imbalance": "uneven load", "network": "the network"}
CAUSES |= {"gradients": "the gradient all-reduce"}
STEP = "modelled_step_seconds"


def percent(share: float) -> str:
    return "none" if share == 0 else "under 0.01%" if share < 1e-4 else f"{100 * share:.3g}%"


def duration(seconds: float) -> str:
    unit, size = unit_for(seconds, TIMES)
    return f"{seconds / size:.3g} {unit}"


def named(point: Point) -> str:
    return f" ({point.label})" if point.label else ""


def unfinished(runs: list[Run]) -> Iterator[str]:
    short = [run for run in runs if run.state != "finished"]
    for run in short[:3]:
        state = "diverged" if run.state == "diverged" else "is unfinished"
        yield f"{run.path.name} {state}: it has {run.steps:,} of {run.settings['steps']:,} steps."
    if len(short) > 3:
        yield f"{len(short) - 3} more runs are unfinished."


def losses(points: list[Point]) -> Iterator[str]:
    scored = [p for p in points if all(run.figures.get("validation_loss") for run in p.runs)]
    if not scored:
        for key, words in {"train_loss": "training loss so far", "infer_loss": "loss"}.items():
            if len(points) == 1 and key in points[0].runs[0].figures:
                yield f"The {words} is {points[0].mean(key):.3f} nats a token."
        return
    if len({run.task for point in scored for run in point.runs}) > 1:
        yield "These runs predict other text or other tokens, so their losses cannot be ranked."
        return
    best, *others = sorted(scored, key=lambda point: point.mean("validation_loss"))
    mean, _, highest = best.spread("validation_loss")
    start = "The" if len(scored) == len(points) else "Of the runs that finished, the"
    which = "lowest " * bool(others)
    yield f"{start} {which}validation loss is {mean:.3f} nats a token{named(best)}."
    if others:
        following, lowest, _ = others[0].spread("validation_loss")
        verdict = "the seeds' ranges " + ("overlap" if lowest <= highest else "are apart")
        if min(len({run.settings[SEED] for run in p.runs}) for p in (best, others[0])) == 1:
            verdict = "with one seed, that may be chance"
        yield f"The next is {following:.3f}{named(others[0])}; {verdict}."


def drops(points: list[Point]) -> str:
    most = max(points, key=lambda point: point.mean("drop_rate"))
    several = len(points) > 1
    if most.mean("drop_rate") == 0:
        imbalance = max(point.mean("expert_imbalance") for point in points)
        times = f"{'up to ' * several}{imbalance:.3g} times the mean"
        return f"Nothing is dropped. The busiest expert is asked for {times}."
    uniform = round(uniform_drop_rate(most.runs[0]), 12)
    beside = f", where uniform routing would drop {percent(uniform)}" if uniform >= 0 else ""
    s = most.runs[0].settings
    if beside and (s["routing.reroute_rounds"] or s["routing.second_threshold"]):
        beside += " if every choice were asked for once"
    share = "up to " * several + percent(most.mean("drop_rate"))
    return f"Capacity drops {share} of the assignments{named(most)}{beside}."


def quality(points: list[Point]) -> Iterator[str]:
    changed = [p for p in points if all(map(has_quality, p.runs)) and p.mean("divergence") > 0]
    if not changed:
        return
    worst = max(reversed(changed), key=lambda point: point.mean(added_loss))
    start = "At worst, the" if len(changed) > 1 else "The"
    yield (
        f"{start} loss goes from the dropless model's {worst.mean('dropless_loss'):.3f} nats a "
        f"token to {worst.mean('infer_loss'):.3f}{named(worst)}, and the predictions diverge "
        f"by {worst.mean('divergence'):.3g} nats."
    )


def factors_needed(runs: list[Run]) -> Iterator[str]:
    limited = [run for run in runs if has_factor(run)]
    if len({run.settings[FACTOR] for run in limited}) < 2:
        return
    # By the lowest factor that is enough or, if none is, by the range of those tried.
    needs: dict[tuple[float, ...], list[Point]] = {}
    for series in points_of(limited, [FACTOR]):
        tried = {p.runs[0].settings[FACTOR]: p.mean("drop_rate") for p in points_of(series.runs)}
        safe = [factor for factor, rate in tried.items() if rate <= FEW_DROPS]
        needs.setdefault((min(safe),) if safe else (min(tried), max(tried)), []).append(series)

    def whose(group: list[Point]) -> str:
        if len(needs) == 1:
            return ""
        return f" with {group[0].label}" if len(group) == 1 else f" with {len(group)} settings"

    enough = [f"{key[0]:g}{whose(needs[key])}" for key in sorted(needs) if len(key) == 1]
    if enough:
        yield (
            "The lowest capacity factor tried that drops at most 1% of the tokens' choices is "
            f"{'; '.join(enough)}."
        )
    for key in sorted(key for key in needs if len(key) == 2):
        span = " to ".join(f"{factor:g}" for factor in sorted(set(key)))
        yield (
            f"Every capacity factor tried ({span}) drops more than 1% of the tokens' choices"
            f"{whose(needs[key])}."
        )


def ties(best: Point, others: list[Point]) -> Iterator[str]:
    """Each point's first run speaks for it."""
    others = sorted(others, key=lambda point: point.mean(STEP))[:200]
    files = [point.runs[0].path for point in (best, *others)]
    ranking = json.loads(call("show", "--ranking", "--", *files))[1:] if others else []
    tied = [p for p, one in zip(others, ranking, strict=True) if one["told_apart"] is False]
    if tied:
        which = tied[0].label if len(tied) == 1 else f"{len(tied)} others, such as {tied[0].label}"
        yield f"Within the model's errors, it cannot be told from {which}."


def modelled(points: list[Point]) -> Iterator[str]:
    points = [point for point in points if point.runs[0].state != "diverged"] or points
    careful = [point for point in points if point.mean("drop_rate") <= FEW_DROPS]
    best = min(careful or points, key=lambda point: point.mean(STEP))
    which = "a step" if len(points) == 1 else "the fastest step"
    limit = " that drops at most 1%" * (0 < len(careful) < len(points))
    each = [run.figures["modelled_part_seconds"] for run in best.runs]
    parts = {name: sum(one[name] for one in each) / len(each) for name in each[0]}
    cause = max(parts, key=lambda name: parts[name])
    _, low, high = best.modelled_step()
    ranged = best.mean("modelled_step_low_seconds") > 0
    likely = f" It should lie between {duration(low)} and {duration(high)}." * ranged
    yield (
        f"Modelled ({best.runs[0].figures['modelled_basis']}), {which} of the MoE layers{limit} "
        f"takes {duration(best.mean(STEP))}{named(best)}, "
        f"{percent(parts[cause] / best.mean(STEP))} of it for {CAUSES.get(cause, cause)}.{likely}"
    )
    yield from ties(best, [point for point in careful or points if point is not best])
    worst = max(points, key=lambda point: point.mean(STEP))
    if (times := worst.mean(STEP) / best.mean(STEP)) > 1.005:
        yield f"The slowest of all takes {times:.3g} times as long{named(worst)}."
    keys = ("devices", "batch.tokens_per_device", "train.micro_batches")
    tokens = {math.prod(point.runs[0].settings[key] for key in keys) for point in points}
    if len(tokens) > 1:
        yield f"These steps do unequal work: from {min(tokens):,} to {max(tokens):,} tokens."


def jobs(points: list[Point]) -> Iterator[str]:
    def mean(point: Point, key: str) -> float:
        return point.mean(lambda run: run.figures["modelled_whole"][key])

    fitting = [point for point in points if mean(point, "fits") == 1]
    best = max(fitting or points, key=lambda point: mean(point, "tokens_per_second_per_device"))
    step, low, high = map(duration, job_step(best))
    what = {"training": "a step", "prefill": "a batch", "decode": "an output token"}
    which = "Modelled" if len(points) == 1 else "The fastest job" + " that fits" * bool(fitting)
    yield (
        f"{which}{named(best)}: {what[best.runs[0].settings['workload']]} takes {step} ({low} to "
        f"{high}), for {mean(best, 'tokens_per_second_per_device'):,.0f} tokens a second a device "
        f"and an MFU of {mean(best, 'mfu'):.1%}."
    )
    if best.runs[0].settings["routing.source"] != "balanced":
        yield (
            f"Its routing costs {mean(best, 'routing_cost') - 1:+.1%}: forced even, it would take "
            f"{duration(mean(best, 'even_step_seconds'))}."
        )
    if len(fitting) < len(points):
        some = "It does" if len(points) == 1 else f"{len(points) - len(fitting)} of the jobs do"
        yield f"{some} not fit a device's memory."
    yield from ties(best, [point for point in fitting or points if point is not best])


def measured(runs: list[Run]) -> Iterator[str]:
    timed = [run for run in runs if len(run.figures.get("measured_ranks", [])) > 1]
    if not timed:
        return
    slow_ones = [run for run in timed if run.figures["measured_slow_ranks"]]
    run = max(slow_ones or timed, key=lambda run: run.number("measured_wait_share"))
    slow = ", ".join(map(str, run.figures["measured_slow_ranks"][:8]))
    yield (
        f"Measured on {len(run.figures['measured_ranks'])} ranks, "
        f"{percent(run.number('measured_wait_share'))} of their time is waiting"
        + f" in {run.path.name}" * (len(timed) > 1)
        + (f"; slower than its work explains: rank {slow}." if slow else ".")
    )


def findings(runs: list[Run]) -> list[str]:
    begun = [run for run in runs if run.steps > 0]
    sentences = list(unfinished(runs))
    if points := points_of(begun):
        sentences += [*losses(points), drops(points), *quality(points), *factors_needed(begun)]
        sentences += jobs(points) if all(map(is_job, begun)) else modelled(points)
        sentences += measured(begun)
    return sentences
