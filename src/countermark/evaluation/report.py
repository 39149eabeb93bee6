"""An evaluation's results as a few lines of text, and as one HTML page that loads nothing."""

import base64
import io
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

# An `intervals.Estimate` as it stands in report.json.
EstimateJson = dict[str, Any]
OTHER_TESTS = {
    "fisher_esr": "Fisher on z",
    "weighted_esr": "Entropy-weighted",
    "payload_named": "Payload named",
    "payload_wrong": "Wrong payload",
}
CODE_MEASURES = {
    "parses": "Parses",
    "esr": "Found",
    "loose_esr": "Found at p < 0.01",
    "weighted_esr": "Found with the model",
    "weighted_loose_esr": "Found with the model at p < 0.01",
}


def shown(estimate: EstimateJson | None, form: str = ".1%") -> str:
    """An estimate with its interval, in the number format `form`."""
    if not estimate:
        return "n/a"
    high = "more" if estimate["high"] is None else format(estimate["high"], form)
    return f"{estimate['value']:{form}} ({estimate['low']:{form}} to {high})"


def summary(report: dict[str, Any]) -> Iterator[str]:
    """The lines that `eval` prints."""
    width = max(len(arm["label"]) for arm in report["arms"])
    indent = " " * (width + 2)
    yield f"{indent}tokens  replies  {'found':26}  NLL"
    for arm in report["arms"]:
        for row in arm["lengths"]:
            figures = f"{shown(row.get('esr')):26}  {shown(row['nll'], '.2f')}"
            yield f"{arm['label']:{width}}  {row['length']:6}  {row['reached']:7}  {figures}"
            if row.get("weighted_esr"):
                yield f"{indent}with the model: {shown(row['weighted_esr'])}"
        # A new scheme with a wrong null distribution would otherwise just look strong.
        if (flagged := arm.get("unmarked_flagged")) and flagged["value"]:
            yield f"{indent}UNMARKED replies wrongly flagged: {shown(flagged)}"
        for measure, title in CODE_MEASURES.items():
            if share := (arm["code"] or {}).get(measure):
                yield f"{indent}code, {title.lower()}: {shown(share)}"
        if tasks := arm["tasks"]:
            yield f"{indent}tasks solved: {shown(tasks['accuracy'])}"
            if tasks["change"]:
                yield f"{indent}tasks, change from unmarked: {shown(tasks['change'], '+.1%')}"
        if alike := arm["likeness"]:
            yield f"{indent}two replies identical: {shown(alike['identical'])}"
            yield f"{indent}two replies, Self-BLEU: {shown(alike['self_bleu'], '.3f')}"
        for edit, outcome in arm.get("robustness", {}).items():
            yield f"{indent}{edit}: {shown(outcome['esr'])}"
            if outcome["loose_esr"] != outcome["esr"]:
                yield f"{indent}{edit}, at p < 0.01: {shown(outcome['loose_esr'])}"
            if unanswered := outcome.get("unanswered"):
                yield f"{indent}{edit}, unanswered and not counted: {shown(unanswered)}"
        for verdict, share in (arm.get("judge") or {}).items():
            yield f"{indent}judge, {verdict}: {shown(share)}"


def _plot(arms: list[dict[str, Any]], measure: str, title: str) -> str:
    """`measure` against length with its intervals, as a data URL."""
    figure = Figure(figsize=(5.6, 3.8), layout="constrained")
    axes = figure.subplots()
    for number, arm in enumerate(arms):
        points = [(row["length"], row[measure]) for row in arm["lengths"] if row.get(measure)]
        if points:
            axes.errorbar(
                [length for length, _ in points],
                [point["value"] for _, point in points],
                [
                    [point["value"] - point["low"] for _, point in points],
                    [point["high"] - point["value"] for _, point in points],
                ],
                fmt="o-" if arm["key"] else "s--",
                color=f"C{number}",
                capsize=3,
                label=arm["label"],
            )
    axes.set(xlabel="Tokens", title=title)
    axes.grid(alpha=0.3)
    if measure == "esr":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(0, 1.03)
    if axes.has_data():
        axes.legend(fontsize="small")
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def render(report: dict[str, Any]) -> str:
    """The report as an HTML page."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["shown"] = shown
    titles = {"esr": "Replies found", "nll": "NLL under the generator"}
    plots = {title: _plot(report["arms"], measure, title) for measure, title in titles.items()}
    template = files("countermark.evaluation").joinpath("data/report.html").read_text("utf-8")
    marked = [arm for arm in report["arms"] if arm["key"]]
    rows = [row for arm in marked for row in arm["lengths"]]
    others = {name: title for name, title in OTHER_TESTS.items() if any(r.get(name) for r in rows)}
    return environment.from_string(template).render(
        report, plots=plots, marked=marked, others=others, code_measures=CODE_MEASURES
    )
