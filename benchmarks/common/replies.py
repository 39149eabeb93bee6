"""A real model's replies, and `eval`'s reports on them. All benchmarks share one cache."""

import json

from benchmarks.common.corpora import human_passages
from benchmarks.common.keys import SMALL, key
from benchmarks.common.workspace import DATA, is_quick, runs
from countermark.evaluation.cache import Cache
from countermark.evaluation.plan import Arm, Plan
from countermark.generation.prompts import bundled_prompts

BATCH = 110


def prompts_in(name):
    return [json.loads(line)["prompt"] for line in (DATA / name).read_text("utf-8").splitlines()]


def tuning_prompts():
    """The prompts that steering and the decoders were fitted on. None is among the bundled."""
    return prompts_in("prompts-128.jsonl")


def _progress(stage, done, total):
    print(f"{stage}: {done} of {total}", flush=True)


def reply_cache(batch=BATCH):
    return Cache(runs("evaluation/cache.sqlite"), batch, _progress)


def evaluated(name, arms, count, *, prompts=None, **options):
    """`eval`'s report on each arm, after that on the unmarked replies if there is a baseline.

    The page with every interval is left in runs/evaluation/NAME.html.
    """
    # Imported late, like CachedModels: some engines' environments have no torch or matplotlib.
    from countermark.evaluation.experiment import evaluate

    plan = Plan(arms, (prompts or bundled_prompts())[:count], batch_size=BATCH, **options)
    page = runs(f"evaluation/{name}.html")
    report = evaluate(plan, page.parent, on_progress=_progress)
    page.with_name("report.html").replace(page)
    return report["arms"]


def evaluated_in_full(name, arms, count, *, length=200, **options):
    """The same, on replies that are made to run to one length, with no baseline."""
    options |= {"lengths": [length], "full_length": True, "baseline": False}
    return evaluated(name, arms, count, **options)


def at(report, length):
    return next(row for row in report["lengths"] if row["length"] == length)


def written(arm, prompts, *, marked=True, **options):
    from countermark.evaluation.replies import CachedModels

    work = CachedModels(Plan([arm], prompts, **options), reply_cache())
    return work.replies(arm.profile.model or SMALL, arm if marked else None)


def replies(profile, count, *, first=0, within=None, payload=None):
    """Marked replies of 200 tokens to the bundled prompts."""
    prompts = bundled_prompts()[first : first + count]
    return written(Arm(profile, within, payload), prompts, lengths=[200], full_length=True)


def fitted_key(name):
    """Any key, with `k-semstamp`'s clusters fitted on unmarked replies to the tuning prompts."""
    if name != "k-semstamp":
        return key(name)
    if is_quick():
        return key(name, fit=tuple(human_passages(30, 3000)))
    unmarked = written(Arm(key("gumbel")), tuning_prompts(), marked=False)
    return key(name, fit=tuple(reply.text for reply in unmarked))
