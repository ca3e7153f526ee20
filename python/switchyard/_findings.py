"""A few sentences on what some runs show. They are plain text, and each can be quoted alone."""

import json
import math
from collections.abc import Iterator

from switchyard._program import call
from switchyard._runs import Point, Run, points_of
from switchyard._uniform import uniform_drop_rate
from switchyard.figures._capacity import FACTOR, has_factor
from switchyard.figures._drawing import TIMES, unit_for
from switchyard.figures._job import is_job, job_step
from switchyard.figures._quality import added_loss, has_quality

FEW_DROPS = 0.01
CAUSES = {"ideal": "compute at an even load", "imbalance": "uneven load", "network": "the network"}
CAUSES |= {"gradients": "the gradient all-reduce", "moving": "moving experts"}
STEP = "modelled_step_seconds"
JOB_STEPS = {
    "training": "a training step",
    "prefill": "a prefill batch",
    "decode": "an output token",
}


def percent(share: float) -> str:
    return "none" if share == 0 else "under 0.01%" if share < 1e-4 else f"{100 * share:.3g}%"


def duration(seconds: float) -> str:
    unit, size = unit_for(seconds, TIMES)
    return f"{seconds / size:.3g} {unit}"


def named(point: Point) -> str:
    return f" with {point.name}" if point.name else ""


def unfinished(runs: list[Run]) -> Iterator[str]:
    short = [run for run in runs if run.state != "finished"]
    for run in short[:3]:
        state = "diverged" if run.state == "diverged" else "is unfinished"
        yield f"{run.path.name} {state}: it has {run.steps:,} of {run.settings['steps']:,} steps."
    if len(short) > 3:
        yield f"In all, {len(short)} of the {len(runs)} runs diverged or are unfinished."


def losses(points: list[Point]) -> Iterator[str]:
    scored = [p for p in points if all(run.validation_loss > 0 for run in p.runs)]
    for key, words in {"train_loss": "training loss so far", "infer_loss": "loss"}.items():
        if (
            len(points) == 1
            and key in points[0].runs[0].figures
            and (words == "loss" or not scored)
        ):
            yield f"The {words} is {points[0].mean(key):.3f} nats a token."
    if not scored:
        return
    if len({run.task for point in scored for run in point.runs}) > 1:
        yield "The models predict different text or tokens, so their losses cannot be ranked."
        return
    what = "validation loss"
    if scored[0].runs[0].settings["mode"] != "train":
        # The settings that are only costed had no part in this loss.
        what += " as trained"
        runs = [run for point in scored for run in point.runs]
        costed = {key for run in runs for key in run.given if not key.startswith("trained.")}
        scored = points_of(runs, costed - {"routing.checkpoint"})
        if len(scored) == 1 and runs[0].settings["mode"] == "infer":
            return  # it has a loss of its own, on other text

    def loss(run: Run) -> float:
        return run.validation_loss

    best, *others = sorted(scored, key=lambda point: point.mean(loss))
    mean, _, highest = best.spread(loss)
    all_scored = all(run.validation_loss > 0 for point in points for run in point.runs)
    start = "The" if all_scored else "Of the runs that finished, the"
    yield f"{start} {'lowest ' * bool(others)}{what} is {mean:.3f} nats a token{named(best)}."
    if others:
        following, lowest, _ = others[0].spread(loss)
        verdict = "the two ranges over seeds " + ("overlap" if lowest <= highest else "are apart")
        if min(len({run.model_seed for run in p.runs}) for p in (best, others[0])) == 1:
            verdict = "with one seed, that gap may be chance"
        yield (
            f"The second lowest {what} is {following:.3f} nats a token{named(others[0])}, "
            f"{following - mean:.3f} above the lowest; {verdict}."
        )


def drops(points: list[Point]) -> Iterator[str]:
    most = max(points, key=lambda point: point.mean("drop_rate"))
    several = len(points) > 1
    if most.mean("drop_rate") == 0:
        imbalance = max(point.mean("expert_imbalance") for point in points)
        if imbalance < 1.005:
            yield "Nothing is dropped, and all experts get the same load."
            return
        yield (
            "Nothing is dropped. Averaged over layers and steps, the busiest expert is asked for "
            f"{'up to ' * several}{imbalance:.3g} times an even share of the tokens' choices."
        )
        return
    share = "up to " * several + percent(most.mean("drop_rate"))
    text = f"Capacity drops {share} of the tokens' choices{',' * bool(most.name)}{named(most)}."
    if (uniform := round(uniform_drop_rate(most.runs[0]), 12)) >= 0:
        s = most.runs[0].settings
        once = s["routing.reroute_rounds"] or s["routing.second_threshold"]
        text += f" Uniform routing with the same capacity would drop {percent(uniform)}"
        text += ", if every choice were asked for once." if once else "."
    yield text


def quality(points: list[Point]) -> Iterator[str]:
    changed = [p for p in points if all(map(has_quality, p.runs)) and p.mean("divergence") > 0]
    if not changed:
        return
    worst = max(reversed(changed), key=lambda point: point.mean(added_loss))
    start = "At worst, the" if len(changed) > 1 else "The"
    yield (
        f"{start} loss goes from the dropless model's {worst.mean('dropless_loss'):.3f} nats a "
        f"token to {worst.mean('infer_loss'):.3f}{named(worst)}. The KL divergence between the two "
        f"models' predictions is {worst.mean('divergence'):.3g} nats."
    )


def factors_needed(runs: list[Run]) -> Iterator[str]:
    limited = [run for run in runs if has_factor(run)]
    if len({run.settings[FACTOR] for run in limited}) < 2:
        return
    # By the lowest factor that is enough or, if none is, by the range of those tried.
    needs: dict[tuple[float, ...], list[Point]] = {}
    everything = points_of(limited, [FACTOR])
    for series in everything:
        tried = {p.runs[0].settings[FACTOR]: p.mean("drop_rate") for p in points_of(series.runs)}
        safe = [factor for factor, rate in tried.items() if rate <= FEW_DROPS]
        needs.setdefault((min(safe),) if safe else (min(tried), max(tried)), []).append(series)

    for key in sorted(needs, key=lambda key: (len(key), key)):
        group = needs[key]
        whose = f"In {len(group)} of the {len(everything)} configurations, "
        whose = "" if len(needs) == 1 else f"With {group[0].name}, " if len(group) == 1 else whose
        span = " to ".join(f"{factor:g}" for factor in sorted(set(key)))
        if len(key) == 1:
            text = f"{whose}the lowest capacity factor tried that drops at most 1% of the tokens' "
            text += f"choices is {span}."
        else:
            text = f"{whose}every capacity factor tried ({span}) drops more than 1% of the tokens' "
            text += "choices."
        yield text[0].upper() + text[1:]


def ties(best: Point, others: list[Point]) -> str:
    """A sentence to follow the one on the fastest. Each point's first run speaks for it."""
    others = sorted(others, key=lambda point: point.mean(STEP))[:200]
    files = [point.runs[0].path for point in (best, *others)]
    ranking = json.loads(call("show", "--ranking", "--", *files))[1:] if others else []
    tied = [p for p, one in zip(others, ranking, strict=True) if one["told_apart"] is False]
    if not tied:
        return ""
    which = "the one" if len(tied) == 1 else f"{len(tied)} others, such as the one"
    return f" The cost model's errors are too large to tell it from {which}{named(tied[0])}."


def rests_on(run: Run) -> str:
    library = run.figures["modelled_library"]
    bases = [run.figures[key] for key in ("modelled_basis", "modelled_compute_basis")]
    network, compute = (basis.replace("data sheet", "from a data sheet") for basis in bases)
    return f" Its network times{f' ({library})' * bool(library)} are {network}" + (
        ", as are its kernel times." if network == compute else f", and its kernel times {compute}."
    )


def careful_ones(points: list[Point]) -> tuple[list[Point], str]:
    """Dropping tokens saves time, so those that drop few are ranked alone, if there are any."""
    careful = [point for point in points if point.mean("drop_rate") <= FEW_DROPS]
    limit = " that drops at most 1% of the tokens' choices" * (0 < len(careful) < len(points))
    return careful or points, limit


def modelled(points: list[Point]) -> Iterator[str]:
    points = [point for point in points if point.runs[0].state != "diverged"] or points
    ranked, limit = careful_ones(points)
    best = min(ranked, key=lambda point: point.mean(STEP))
    which = "a step" if len(points) == 1 else "the fastest step"
    each = [run.figures["modelled_part_seconds"] for run in best.runs]
    parts = {name: sum(one[name] for one in each) / len(each) for name in each[0]}
    cause = max(parts, key=lambda name: parts[name])
    _, low, high = best.modelled_step()
    ranged = best.mean("modelled_step_low_seconds") > 0
    likely = f" (80% range: {duration(low)} to {duration(high)})" * ranged
    yield (
        f"As modelled, {which} of the MoE layers{limit} takes {duration(best.mean(STEP))}{likely}"
        f"{named(best)}. Of that, {percent(parts[cause] / best.mean(STEP))} goes to "
        f"{CAUSES.get(cause, cause)}.{rests_on(best.runs[0])}"
        + ties(best, [point for point in ranked if point is not best])
    )
    worst = max(points, key=lambda point: point.mean(STEP))
    if worst.mean(STEP) / best.mean(STEP) > 1.005:
        yield (
            f"As modelled, the slowest step of the MoE layers takes {duration(worst.mean(STEP))}"
            f"{named(worst)}."
        )
    keys = ("devices", "batch.tokens_per_device", "train.micro_batches")
    tokens = {math.prod(point.runs[0].settings[key] for key in keys) for point in points}
    if len(tokens) > 1:
        yield (
            f"The runs' steps have from {min(tokens):,} to {max(tokens):,} tokens, so their times "
            "are of unequal work."
        )


def jobs(points: list[Point]) -> Iterator[str]:
    def mean(point: Point, key: str) -> float:
        return point.mean(lambda run: run.figures["modelled_whole"][key])

    fitting = [point for point in points if mean(point, "fits") == 1]
    ranked, limit = careful_ones(fitting or points)
    best = max(ranked, key=lambda point: mean(point, "tokens_per_second_per_device"))
    step, low, high = map(duration, job_step(best))
    limit += (" and" if limit else " that") + " fits" if 0 < len(fitting) < len(points) else ""
    which = (
        "As modelled," if len(points) == 1 else f"As modelled, the fastest job{limit} is the one"
    )
    which += f"{named(best)}:" * (len(points) > 1)
    yield (
        f"{which} {JOB_STEPS[best.runs[0].settings['workload']]} takes {step} (80% range: {low} to "
        f"{high}), for {mean(best, 'tokens_per_second_per_device'):,.0f} tokens a second a device "
        f"and an MFU of {mean(best, 'mfu'):.1%}.{rests_on(best.runs[0])}"
        + ties(best, [point for point in ranked if point is not best])
    )
    if routed := [p for p in points if p.runs[0].settings["routing.source"] != "balanced"]:
        worst = max(routed, key=lambda point: mean(point, "routing_cost"))
        more = mean(worst, "routing_cost") - 1
        yield (
            f"As modelled, uneven routing makes {JOB_STEPS[worst.runs[0].settings['workload']]} "
            f"{'up to ' * (len(routed) > 1 and more > 0)}{abs(more):.1%} "
            f"{'longer' if more >= 0 else 'shorter'} than routing that is forced even: "
            f"{duration(mean(worst, 'step_seconds'))} against "
            f"{duration(mean(worst, 'even_step_seconds'))}{named(worst)}."
        )
    if len(points) == 1 and not fitting:
        yield "The job does not fit a device's memory."
    elif len(fitting) < len(points):
        too_large = len(points) - len(fitting)
        yield f"A device's memory is too small for {too_large} of the {len(points)} jobs."


def measured(runs: list[Run]) -> Iterator[str]:
    timed = [run for run in runs if len(run.figures.get("measured_ranks", [])) > 1]
    if not timed:
        return
    slow_ones = [run for run in timed if run.figures["measured_slow_ranks"]]
    run = max(slow_ones or timed, key=lambda run: run.number("measured_wait_share"))
    slow = run.figures["measured_slow_ranks"][:8]
    text = (
        f"As measured{f' in {run.path.name}' * (len(timed) > 1)}, the "
        f"{len(run.figures['measured_ranks'])} ranks spend "
        f"{percent(run.number('measured_wait_share'))} of their time in the MoE layers waiting for "
        "each other."
    )
    if len(slow) == 1:
        text += f" Rank {slow[0]} is slower than its work explains."
    elif slow:
        text += f" Ranks {', '.join(map(str, slow))} are slower than their work explains."
    yield text


def findings(runs: list[Run]) -> list[str]:
    begun = [run for run in runs if run.steps > 0]
    sentences = list(unfinished(runs))
    if points := points_of(begun):
        sentences += [*losses(points), *drops(points), *quality(points), *factors_needed(begun)]
        sentences += jobs(points) if all(map(is_job, begun)) else modelled(points)
        sentences += measured(begun)
    return sentences
