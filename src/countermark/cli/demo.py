"""countermark demo."""

import sys
import tempfile
from typing import Annotated

import typer

from countermark.cli.generate import stream
from countermark.cli.verdicts import describe, print_shaded
from countermark.detection.detector import Detector
from countermark.engines.sampling import Sampling
from countermark.generation.generator import Generator
from countermark.keys.keyring import Keyring

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Write a short news article about a town that reopens its library."
# Charles Darwin, On the Origin of Species (1859).
HUMAN_TEXT = (
    "It is interesting to contemplate an entangled bank, clothed with many plants of many kinds, "
    "with birds singing on the bushes, with various insects flitting about, and with worms "
    "crawling through the damp earth, and to reflect that these elaborately constructed forms, so "
    "different from each other, and dependent on each other in so complex a manner, have all been "
    "produced by laws acting around us."
)


def demo(
    model: Annotated[str, typer.Option(help="A Hugging Face model, or a folder.")] = DEMO_MODEL,
) -> None:
    """Mark a real model's text and trace it back."""
    with tempfile.TemporaryDirectory() as folder:
        keyring = Keyring(folder)
        print(f"1. Making three throwaway keys for {model}: newsroom, helpdesk, tutor.", flush=True)
        for name in ("newsroom", "helpdesk", "tutor"):
            keyring.create(name, model=model)

        sampling = Sampling(max_tokens=100, min_tokens=60)
        generator = Generator(keyring["newsroom"], sampling, within=60, keys_searched=len(keyring))
        print(f"\n2. The model answers under the key newsroom.\n   Prompt: {PROMPT}\n")
        reply = stream(generator, PROMPT, seed=None)

        detector = Detector(keyring)
        print("\n3. The detector gets only that text, and tries all three keys.\n")
        found = detector.detect(reply.text, shades=True)
        if sys.stdout.isatty() and found.marked:
            print_shaded(reply.text, found)
        print(describe(found, len(reply.text)))

        print(f"\n4. The same test on a human text, by Charles Darwin.\n\n{HUMAN_TEXT}\n")
        print(describe(detector.detect(HUMAN_TEXT), len(HUMAN_TEXT)))
