"""`evaluate`: run a plan, and write its JSON and HTML reports."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from countermark.detection.detector import Detector
from countermark.evaluation import metrics
from countermark.evaluation.cache import Cache, OnProgress
from countermark.evaluation.diversity import likeness
from countermark.evaluation.edits import PARAPHRASE_PROMPT
from countermark.evaluation.intervals import mean, rate
from countermark.evaluation.metrics import code_in, parses
from countermark.evaluation.plan import Arm, Plan
from countermark.evaluation.replies import CachedModels, RecordedReply
from countermark.evaluation.report import render
from countermark.evaluation.rewrites import check_all_used, listed, reply_id
from countermark.evaluation.tasks import TASK_TOKENS, accuracy, bundled_tasks
from countermark.files.atomic import write_atomically
from countermark.models.conversation import transcript, without_reasoning
from countermark.schemes.interfaces import Goal
from countermark.schemes.payload import Payload
from countermark.stats.corrections import DEFAULT_ALPHA

SAMPLES = 3
_WHOLE_REPLIES: dict[str, Any] = {"full_length": False, "sentences": None, "second_model": None}
# The endpoint is not among them, since its URL may hold a password.
SHOWN_SETTINGS = (
    *("temperature", "full_length", "seed", "second_model", "entropy_model", "judge"),
    *("paraphraser", "sentences", "code", "with_prompt"),
)


def _robustness(plan: Plan, models: CachedModels, arm: Arm, texts: list[str]) -> dict[str, Any]:
    """The rates of detection after each edit that the plan asks for, by the edit's name."""
    by_edit = {}
    if plan.robustness:
        # Python's own reference manual is human text that every installation has.
        human = plan.human_text or " ".join(" ".join(topics.values()).split())
        by_edit = metrics.rates_after_edits(arm, texts, human, plan.seed)
    if plan.paraphraser:
        rewritten = models.ask(
            f"Paraphrasing: {arm.label}",
            plan.paraphraser,
            [PARAPHRASE_PROMPT.format(text=text) for text in texts[: plan.judged]],
            max_tokens=max(plan.lengths) * 5 // 4,
            temperature=0.7,
        )
        # An empty reply is counted as unanswered, and not as a mark that was removed.
        found = Detector(arm.profile).detect_many(filter(str.strip, rewritten))
        unanswered = rate([not text.strip() for text in rewritten])
        by_edit["paraphrase"] = metrics.detection_rates(arm, found) | {"unanswered": unanswered}
    for edit, rewrites in (plan.rewrites or {}).items():
        own = [rewrites[it] for it in map(reply_id, texts) if it in rewrites]
        by_edit[edit] = metrics.detection_rates(arm, Detector(arm.profile).detect_many(own))
    return by_edit


def _code_report(
    plan: Plan, models: CachedModels, arm: Arm | None, replies: list[RecordedReply]
) -> Any:
    """How often the replies' code parses, and how often it is found without the prose around it."""
    if not plan.code:
        return None
    longest = max(plan.lengths)
    report = {"parses": rate([parses(it.text, cut_off=it.reaches(longest)) for it in replies])}
    if arm:
        blocks = [replace(reply, text=code_in(reply.text)[0]) for reply in replies]
        texts = [block.text for block in blocks]
        report |= metrics.detection_rates(arm, Detector(arm.profile).detect_many(texts))
        if plan.entropy_model:
            report |= metrics.weighted_rates(arm, texts, models.weighers(arm.label, blocks))
    return report


def _arm_report(
    plan: Plan,
    models: CachedModels,
    arm: Arm,
    replies: list[RecordedReply],
    unmarked: list[RecordedReply],
) -> dict[str, Any]:
    """Every measure of one arm. `unmarked` are the baseline's replies to the same prompts."""
    tokenizer = arm.profile.tokenizer
    assert tokenizer
    rows, texts = [], []
    weighers = models.weighers(arm.label, replies) if plan.entropy_model and not plan.code else []
    for length in sorted(set(plan.lengths)):
        reached = [reply for reply in replies if reply.reaches(length)]
        texts = [metrics.opening(arm, reply, length) for reply in reached]
        base = metrics.quality_values(unmarked, length, tokenizer) if unmarked else None
        row = {"length": length, "reached": len(reached), **metrics.unweighted_rates(arm, texts)}
        if weighers:
            row |= metrics.weighted_rates(arm, texts, [weighers[it.number] for it in reached])
        rows.append(
            row | metrics.quality_summary(metrics.quality_values(replies, length, tokenizer), base)
        )
    innocent = Detector(arm.profile).detect_many(reply.text for reply in unmarked)
    pairs = list(zip(replies, unmarked, strict=False))[: plan.judged]
    return {
        "key": arm.profile.name,
        "scheme": arm.profile.scheme.name,
        "settings": arm.profile.scheme.shown_settings(),
        "within": arm.within,
        "payload": arm.payload,
        "lengths": rows,
        "tokens_needed": metrics.tokens_needed(arm, replies),
        "weighted_tokens_needed": (
            metrics.tokens_needed(arm, replies, weighers) if weighers else None
        ),
        "drawn_per_token": mean([1 + it.discarded / len(it.tokens) for it in replies if it.tokens]),
        "code": _code_report(plan, models, arm, replies),
        "unmarked_flagged": rate([found.marked for found in innocent]),
        "robustness": _robustness(plan, models, arm, texts),
        "judge": plan.judge and metrics.judge(models, plan.judge, pairs, arm.label),
    }


def _baseline_report(
    plan: Plan, models: CachedModels, arm: Arm, unmarked: list[RecordedReply]
) -> dict[str, Any]:
    assert arm.profile.tokenizer
    rows = []
    for length in sorted(set(plan.lengths)):
        values = metrics.quality_values(unmarked, length, arm.profile.tokenizer)
        rows.append({"length": length, "reached": len(values["nll"])})
        rows[-1] |= metrics.quality_summary(values, None)
    return {"key": None, "lengths": rows, "code": _code_report(plan, models, None, unmarked)}


def _solved(plan: Plan, models: CachedModels, model: str, arm: Arm | None) -> list[bool]:
    """Which of the plan's tasks are solved, with this arm's mark or with none."""
    tasks = bundled_tasks()[: plan.tasks]
    length = max(TASK_TOKENS, *(it.within or 0 for it in plan.arms))
    prompts = [task.prompt for task in tasks]
    answering = models.changed(prompts=prompts, lengths=[length], **_WHOLE_REPLIES)
    pairs = zip(tasks, answering.replies(model, arm), strict=True)
    return [task.is_solved_by(without_reasoning(reply.text)) for task, reply in pairs]


def _likeness(plan: Plan, models: CachedModels, model: str, arm: Arm | None) -> dict[str, Any]:
    """How alike two replies to each prompt are."""
    again = models.changed(seed=plan.seed + 1, second_model=None)
    pairs = zip(models.replies(model, arm), again.replies(model, arm), strict=True)
    return likeness([(first.tokens, second.tokens) for first, second in pairs])


def evaluate(
    plan: Plan, folder: Path, *, on_progress: OnProgress = lambda *_: None
) -> dict[str, Any]:
    """Write `report.json`, `report.html` and `replies.jsonl` into `folder`. A rerun resumes."""
    for arm in plan.arms:
        # Refuses a bad arm now, and not after hours spent on the others.
        payload = Payload.parse(arm.payload) if arm.payload else None
        goal = Goal(payload, arm.within, greedy=plan.sampling.greedy, can_look_ahead=True)
        arm.profile.marker(goal)
    models = CachedModels(plan, Cache(folder / "cache.sqlite", plan.batch_size, on_progress))
    arms: list[dict[str, Any]] = []
    texts: list[str] = []
    baselines: dict[str, list[RecordedReply]] = {}

    solved_unmarked: dict[str, list[bool]] = {}

    def add(
        model: str, arm: Arm | None, replies: list[RecordedReply], measures: dict[str, Any]
    ) -> None:
        measures["likeness"] = _likeness(plan, models, model, arm) if plan.diversity else None
        measures["tasks"] = None
        if plan.tasks:
            solved, base = _solved(plan, models, model, arm), solved_unmarked.get(model, [])
            measures["tasks"] = accuracy(bundled_tasks()[: plan.tasks], solved, base)
            solved_unmarked[model] = base if arm else solved
        label = arm.label if arm else "unmarked"
        samples = [
            {"prompt": transcript(reply.prompt), "text": reply.text} for reply in replies[:SAMPLES]
        ]
        arms.append({"label": label, "model": model, **measures, "samples": samples})

    def written(model: str, arm: Arm, *, marked: bool) -> list[RecordedReply]:
        replies, tokenizer = models.replies(model, arm if marked else None), arm.profile.tokenizer
        assert tokenizer
        limit = plan.sentences
        return [metrics.cut_after(limit, it, tokenizer) if limit else it for it in replies]

    for arm in plan.arms:
        model = plan.model or arm.profile.model
        assert model
        if plan.baseline and model not in baselines:
            unmarked = baselines[model] = written(model, arm, marked=False)
            add(model, None, unmarked, _baseline_report(plan, models, arm, unmarked))
        replies = written(model, arm, marked=True)
        longest = max(plan.lengths)
        texts += [metrics.opening(arm, it, longest) for it in replies if it.reaches(longest)]
        on_progress(f"Detecting: {arm.label}", 0, 1)
        add(model, arm, replies, _arm_report(plan, models, arm, replies, baselines.get(model, [])))

    check_all_used(plan.rewrites or {}, texts)
    write_atomically(folder / "replies.jsonl", [listed(texts)], replace=True, private=False)
    settings = {name: getattr(plan, name) for name in SHOWN_SETTINGS}
    record = {"prompts": len(plan.prompts), "alpha": DEFAULT_ALPHA, **settings, "arms": arms}
    serialised = json.dumps(record, indent=1, default=asdict, allow_nan=False)
    report: dict[str, Any] = json.loads(serialised)
    for name, content in (("report.json", serialised), ("report.html", render(report))):
        write_atomically(folder / name, [content.encode()], replace=True, private=False)
    return report
