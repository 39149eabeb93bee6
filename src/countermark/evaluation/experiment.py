"""Run a plan, and write its JSON and HTML reports."""

import json
from dataclasses import asdict
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from countermark.detection.detector import Detector
from countermark.engines.marker import Marker
from countermark.evaluation import detectability, quality
from countermark.evaluation.cache import Cache, OnProgress
from countermark.evaluation.edits import PARAPHRASE_PROMPT
from countermark.evaluation.intervals import rate
from countermark.evaluation.model_work import ModelWork, Reply
from countermark.evaluation.plan import Arm, Plan
from countermark.evaluation.report import render
from countermark.schemes.payload import Payload
from countermark.stats.tails import DEFAULT_ALPHA
from countermark.text.writing import write_atomically

SAMPLES = 3


def _robustness(plan: Plan, work: ModelWork, arm: Arm, texts: list[str]) -> dict[str, Any]:
    trials = {}
    if plan.robustness:
        # Python's own reference manual is human text that every installation has.
        human = plan.human_text or " ".join(" ".join(topics.values()).split())
        trials = detectability.after_edits(arm, texts, human, plan.seed)
    if plan.paraphraser:
        rewritten = work.ask(
            f"Paraphrasing: {arm.label}",
            plan.paraphraser,
            [PARAPHRASE_PROMPT.format(text=text) for text in texts[: plan.judged]],
            max_tokens=max(plan.lengths) * 5 // 4,
            temperature=0.7,
        )
        found = list(map(Detector(arm.profile).detect, rewritten))
        trials["paraphrase"] = detectability.outcomes(arm, found)
    return trials


def _arm_report(
    plan: Plan, work: ModelWork, arm: Arm, replies: list[Reply], unmarked: list[Reply]
) -> dict[str, Any]:
    tokenizer = arm.profile.tokenizer
    assert tokenizer
    rows, texts = [], []
    for length in sorted(set(plan.lengths)):
        reached = [reply for reply in replies if len(reply.tokens) >= length]
        texts = [detectability.opening(arm, reply, length) for reply in reached]
        base = quality.measure(unmarked, length, tokenizer) if unmarked else None
        row = {"length": length, "reached": len(reached), **detectability.at_length(arm, texts)}
        if plan.entropy_model:
            weighted = Detector(arm.profile, weigher=work.weigher(plan.entropy_model))
            row["weighted_esr"] = rate([weighted.detect(text).marked for text in texts])
        rows.append(row | quality.summarise(quality.measure(replies, length, tokenizer), base))
    detector = Detector(arm.profile)
    pairs = list(zip(replies, unmarked, strict=False))[: plan.judged]
    return {
        "key": arm.profile.name,
        "scheme": arm.profile.scheme.name,
        "settings": arm.profile.scheme.model_dump(mode="json"),
        "within": arm.within,
        "payload": arm.payload,
        "lengths": rows,
        "tokens_needed": detectability.tokens_needed(arm, replies),
        "unmarked_flagged": rate([detector.detect(reply.text).marked for reply in unmarked]),
        "robustness": _robustness(plan, work, arm, texts),
        "judge": plan.judge and quality.judge(work, plan.judge, pairs, arm.label),
    }


def _baseline_report(plan: Plan, arm: Arm, unmarked: list[Reply]) -> dict[str, Any]:
    assert arm.profile.tokenizer
    rows = []
    for length in sorted(set(plan.lengths)):
        values = quality.measure(unmarked, length, arm.profile.tokenizer)
        rows.append({"length": length, "reached": len(values["nll"])})
        rows[-1] |= quality.summarise(values, None)
    return {"key": None, "lengths": rows}


def evaluate(
    plan: Plan, folder: Path, *, on_progress: OnProgress = lambda *_: None
) -> dict[str, Any]:
    """Write `report.json` and `report.html` into `folder`. Run it again to resume."""
    for arm in plan.arms:
        # Refuses a bad arm now, and not after hours spent on the others.
        payload = Payload.parse(arm.payload) if arm.payload else None
        Marker(arm.profile, payload=payload, within=arm.within, greedy=plan.sampling.greedy)
    work = ModelWork(plan, Cache(folder / "cache.sqlite", plan.batch_size, on_progress))
    arms: list[dict[str, Any]] = []
    baselines: dict[str, list[Reply]] = {}

    def add(label: str, model: str, replies: list[Reply], measures: dict[str, Any]) -> None:
        samples = [{"prompt": reply.prompt, "text": reply.text} for reply in replies[:SAMPLES]]
        arms.append({"label": label, "model": model, **measures, "samples": samples})

    for arm in plan.arms:
        model = plan.model or arm.profile.model
        assert model
        if plan.baseline and model not in baselines:
            baselines[model] = work.replies(model, None)
            add("unmarked", model, baselines[model], _baseline_report(plan, arm, baselines[model]))
        replies = work.replies(model, arm)
        on_progress(f"Detecting: {arm.label}", 0, 1)
        add(
            arm.label,
            model,
            replies,
            _arm_report(plan, work, arm, replies, baselines.get(model, [])),
        )

    shown = ("temperature", "full_length", "seed", "second_model", "entropy_model", "judge")
    settings = {name: getattr(plan, name) for name in (*shown, "paraphraser")}
    record = {"prompts": len(plan.prompts), "alpha": DEFAULT_ALPHA, **settings, "arms": arms}
    serialised = json.dumps(record, indent=1, default=asdict, allow_nan=False)
    report: dict[str, Any] = json.loads(serialised)
    for name, content in (("report.json", serialised), ("report.html", render(report))):
        write_atomically(folder / name, [content.encode()], replace=True, private=False)
    return report
