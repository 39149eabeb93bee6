"""Whether the default mark bends what a model says: its variety under one key, and its accuracy."""

from collections import Counter
from statistics import fmean

from benchmarks.common.benchmark import benchmark
from benchmarks.common.cells import percent, share
from benchmarks.common.keys import SMALL
from benchmarks.generated.five_keys import KEYS, SCHEMES, detections, replies
from countermark.engines.sampling import Sampling
from countermark.evaluation.diversity import likeness
from countermark.evaluation.tasks import TASK_TOKENS, accuracy, bundled_tasks
from countermark.generation.prompts import bundled_prompts

FACT_TOKENS = 24


def _label(scheme, within=None):
    return f"`{scheme}{f' --within {within}' if within else ''}`" if scheme else "None"


def _pairs(scheme, count):
    prompts = bundled_prompts()[:count]
    both = (replies(f"pairs-{turn}", SMALL, scheme, prompts, Sampling(50)) for turn in range(2))
    alike = likeness([(one["tokens"], other["tokens"]) for one, other in zip(*both, strict=True)])
    bleu = alike["self_bleu"]
    return percent(alike["identical"].value), f"{bleu.value:.3f} ± {bleu.high - bleu.value:.3f}"


def _commonest_shares(scheme, questions, asked):
    """For each question, the share of its commonest reply. Each question keeps to one key."""
    facts = [task.prompt for task in bundled_tasks() if task.kind == "fact"][:questions]
    prompts = [prompt for prompt in facts for _ in range(asked)]
    keys = [row // asked % KEYS for row in range(len(prompts))]
    written = replies("facts", SMALL, scheme, prompts, Sampling(FACT_TOKENS), keys=keys)
    firsts = [reply["text"].partition(". ")[0].rstrip(".") for reply in written]
    groups = (firsts[at : at + asked] for at in range(0, len(firsts), asked))
    return [max(Counter(group).values()) / asked for group in groups]


@benchmark(
    alike="Mark | Two replies identical | Self-BLEU | Commonest answer's share | Its worst rise",
    quick={"count": 3, "questions": 5, "asked": 2},
)
def variety(count=256, questions=20, asked=16):
    """How alike the replies to one prompt are under one key."""
    rows, unmarked = [], _commonest_shares(None, questions, asked)
    for scheme in (None, *SCHEMES):
        shares = _commonest_shares(scheme, questions, asked)
        rises = [own - base for own, base in zip(shares, unmarked, strict=True)]
        worst = f"{100 * max(fmean(rises[key::KEYS]) for key in range(KEYS)):+.0f} points"
        commonest = percent(fmean(shares)), worst if scheme else ""
        rows.append([_label(scheme), *_pairs(scheme, count), *commonest])
    return {"alike": rows}


@benchmark(
    solved="Mark | Solved | Change from unmarked | Facts | Functions | Arithmetic | Extraction"
    " | Found",
    quick={"count": 4},
)
def task_accuracy(count=300, model=SMALL):
    """The share of `eval`'s checkable tasks that are solved, in one attempt."""
    tasks, rows, unmarked = bundled_tasks()[:count], [], []
    prompts = [task.prompt for task in tasks]
    for scheme, within in ((None, None), ("words", None), ("words", 50), ("gumbel", 50)):
        written = replies("tasks", model, scheme, prompts, Sampling(TASK_TOKENS), within=within)
        texts = [reply["text"] for reply in written]
        solved = [task.is_solved_by(text) for task, text in zip(tasks, texts, strict=True)]
        report, unmarked = accuracy(tasks, solved, unmarked), unmarked or solved
        change = report["change"]
        points = change and f"{100 * change.value:+.1f} ± {100 * (change.high - change.value):.1f}"
        kinds = (percent(it.value, 0) for it in report["kinds"].values())
        found = scheme and share((it.marked for it in detections(scheme, written, texts)), 0)
        rows.append([_label(scheme, within), share(solved), points or "", *kinds, found or ""])
    return {"solved": rows}
