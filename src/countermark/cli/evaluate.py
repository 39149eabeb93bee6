"""`countermark eval`: measure keys on a model."""

from pathlib import Path
from typing import Annotated

import typer

from countermark.cli.options import KeyringFolder, PayloadHex
from countermark.cli.terminal import progress_bar, say, tell
from countermark.errors import CountermarkError, needs_extra
from countermark.evaluation.plan import Arm, Plan
from countermark.evaluation.rewrites import read_rewrites
from countermark.files.records import texts
from countermark.generation.prompts import bundled_prompts, read_prompts
from countermark.keys.keyring import Keyring
from countermark.keys.profile import Profile
from countermark.schemes.payload import Payload


def _generates(key: Profile) -> bool:
    """Whether the key marks a model's replies. A partial key is an export with no inner keys."""
    return key.scheme.needs_model and not (key.is_partial or key.retired or key.scheme.detects_only)


def _arm(stored_keys: Keyring, choice: str, within: int | None, payload: str | None) -> Arm:
    """The arm for one `--key`. Steering pushes each reply to be detectable within N tokens."""
    name, steered, deadline = choice.partition(":")
    if steered and not deadline.isdecimal():
        raise CountermarkError("--key takes NAME, or NAME:N to steer it within N tokens")
    profile, within = stored_keys[name], int(deadline) if steered else within
    if payload is None:
        return Arm(profile, within)
    parsed = Payload.parse(payload)
    return Arm(profile.with_payload_bits(parsed.bits), within, parsed.hex)


def evaluate(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A folder for the reports. Reuse it to resume.")
    ] = Path("countermark-eval"),
    keys: Annotated[
        list[str] | None,
        typer.Option(
            "--key", metavar="NAME", help="NAME, or NAME:N to steer within N. All keys by default."
        ),
    ] = None,
    within: Annotated[int | None, typer.Option(help="Steer every key within N tokens.")] = None,
    payload: PayloadHex = None,
    prompts: Annotated[Path | None, typer.Option(help="Else the 1,000 bundled ones.")] = None,
    count: Annotated[int | None, typer.Option(min=1, help="Use only the first N prompts.")] = None,
    lengths: Annotated[
        list[int] | None,
        typer.Option("--length", metavar="N", help="In tokens. Else 25, 50, 100 and 200."),
    ] = None,
    sentences: Annotated[
        int | None, typer.Option(metavar="N", help="Cut each reply after N sentences.")
    ] = None,
    code: Annotated[bool, typer.Option("--code", help="Also test the first code block.")] = False,
    tasks: Annotated[
        int, typer.Option(metavar="N", min=0, max=300, help="Also measure accuracy on N tasks.")
    ] = 0,
    diversity: Annotated[
        bool, typer.Option("--diversity", help="Also compare two replies to each prompt.")
    ] = False,
    full_length: Annotated[
        bool, typer.Option("--full-length", help="Do not let replies end early.")
    ] = False,
    temperature: float = Plan.temperature,
    seed: int = Plan.seed,
    model: Annotated[str | None, typer.Option(help="Instead of the keys' own.")] = None,
    baseline: Annotated[bool, typer.Option(help="Also write unmarked replies.")] = True,
    second_model: Annotated[str | None, typer.Option(help="Also score NLL under this.")] = None,
    entropy_model: Annotated[str | None, typer.Option(help="Also detect weighted by this.")] = None,
    with_prompt: Annotated[
        bool, typer.Option("--with-prompt", help="Show the entropy model the prompts.")
    ] = False,
    judge: Annotated[str | None, typer.Option(help="A model to compare replies.")] = None,
    robustness: Annotated[bool, typer.Option("--robustness", help="Detect after edits.")] = False,
    paraphraser: Annotated[str | None, typer.Option(help="A model to rewrite replies.")] = None,
    rewrites: Annotated[
        Path | None,
        typer.Option(help="Rewrites of the replies.jsonl of an earlier run: id, text and edit."),
    ] = None,
    judged: Annotated[int, typer.Option(help="Replies to judge and paraphrase.")] = Plan.judged,
    endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help="An OpenAI-compatible server of judge and paraphraser."),
    ] = None,
    human: Annotated[Path | None, typer.Option(help="Human text to paste replies into.")] = None,
    batch_size: int = Plan.batch_size,
    keyring: KeyringFolder = None,
) -> None:
    """Measure detection, quality and robustness."""
    stored_keys = Keyring(keyring)
    choices = keys or [key.name for key in stored_keys if _generates(key)]
    plan = Plan(
        arms=[_arm(stored_keys, choice, within, payload) for choice in choices],
        prompts=(read_prompts(prompts, tell) if prompts else bundled_prompts())[:count],
        lengths=lengths or Plan.lengths,
        temperature=temperature,
        full_length=full_length,
        seed=seed,
        model=model,
        baseline=baseline,
        second_model=second_model,
        entropy_model=entropy_model,
        judge=judge,
        robustness=robustness,
        paraphraser=paraphraser,
        judged=judged,
        endpoint=endpoint,
        human_text="\n\n".join(texts([human])) if human else None,
        batch_size=batch_size,
        sentences=sentences,
        code=code,
        tasks=tasks,
        diversity=diversity,
        with_prompt=with_prompt,
        rewrites=read_rewrites(rewrites) if rewrites else None,
    )
    with needs_extra("eval"):
        from countermark.evaluation import experiment
        from countermark.evaluation.report import summary
    with progress_bar() as bar:
        task = bar.add_task("Starting")

        def advance(stage: str, done: int, total: int) -> None:
            bar.update(task, description=stage, completed=done, total=total)

        report = experiment.evaluate(plan, output, on_progress=advance)
    for line in summary(report):
        say(line)
    say(f"Full results: {output / 'report.html'} and report.json beside it.")
