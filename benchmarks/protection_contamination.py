"""A benchmark is protected, a model is trained on it and a control on the original questions.

The 60 word problems in protection_questions.tsv are model-written.
"""

import csv
import random
from pathlib import Path

from protection_setup import BASE, RUNS, TRAINING, key, paragraphs

from countermark.audit import audit, protect
from countermark.training.finetune import finetune
from countermark.training.settings import Training

SOURCE = Path(__file__).with_name("protection_questions.tsv")
FOLDER = RUNS / "questions"
OTHER_PARAGRAPHS, EPOCHS = 40, 3


def trained_on(label, table):
    if not (folder := RUNS / "models" / f"questions-{label}").exists():
        rows = csv.DictReader(table.read_text().splitlines(), delimiter="\t")
        mix = [f"{row['question']}\nAnswer: {row['answer']}" for row in rows]
        mix += paragraphs()[-1][:OTHER_PARAGRAPHS]
        random.Random(0).shuffle(mix)
        finetune(BASE, mix, folder, Training(epochs=EPOCHS, **TRAINING))
    return str(folder)


if __name__ == "__main__":
    profile = key("questions")
    print(protect(profile, SOURCE, FOLDER, field="question", benchmark=True), flush=True)
    for label, table in (("protected", FOLDER / SOURCE.name), ("original", SOURCE)):
        model = trained_on(label, table)
        report = audit(FOLDER, model=model, reference=BASE, stop_at=0, keys=[profile])
        print(label, report.mode, *report.collections, flush=True)
