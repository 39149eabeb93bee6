"""`countermark calibrate`: fit a key to unmarked documents."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from countermark.cli.options import Alpha, Field, Json, KeyringFolder, Name
from countermark.cli.terminal import print_json, progress_bar
from countermark.evaluation import calibration
from countermark.evaluation.intervals import Estimate
from countermark.files import records
from countermark.keys.keyring import Keyring
from countermark.stats.corrections import DEFAULT_ALPHA


def _percent(rate: Estimate) -> str:
    return f"{rate.value:.2%} ({rate.low:.2%} to {rate.high:.2%})"


def calibrate(
    name: Name,
    paths: Annotated[
        list[Path], typer.Argument(help="Unmarked documents, in any form that scan reads.")
    ],
    field: Field = "text",
    alpha: Alpha = DEFAULT_ALPHA,
    save: Annotated[bool, typer.Option(help="Store the boilerplate with the key.")] = True,
    afresh: Annotated[
        bool, typer.Option("--afresh", help="Forget the key's earlier calibrations.")
    ] = False,
    as_json: Json = False,
    keyring: KeyringFolder = None,
) -> None:
    """Fit a key to your own unmarked documents.

    Measures its false-positive rate there, and learns the boilerplate to leave unscored.
    """
    stored_keys = Keyring(keyring)
    profile, texts = stored_keys[name], list(records.texts(paths, field))
    if afresh:
        profile = replace(profile, boilerplate=None)
    with progress_bar() as bar:
        task = bar.add_task("Calibrating", total=2 * len(texts))
        result = calibration.calibrate(
            profile, texts, alpha=alpha, on_progress=lambda: bar.advance(task)
        )
    boilerplate = result.profile.boilerplate
    assert boilerplate is not None
    if save:
        stored_keys.set_boilerplate(name, boilerplate)
    if as_json:
        summary = {"key": name, "documents": result.documents, "boilerplate": len(boilerplate)}
        print_json(summary | {"saved": save, "rates": [asdict(row) for row in result.rates]})
        return
    print(f"Share of {result.documents:,} unmarked documents flagged, with 95% intervals:")
    print(f"  {'threshold':10} {'every token scored':30} boilerplate unscored")
    for row in result.rates:
        print(f"  {row.alpha:<10.3g} {_percent(row.before):30} {_percent(row.after)}")
    effect = f"Key {name} now leaves them unscored." if save else "Nothing was stored."
    earlier = "" if profile.boilerplate is None else " or those of earlier calibrations"
    print(f"{len(boilerplate):,} phrases recur across the documents{earlier}. {effect}")
    if any(row.after.low > row.alpha for row in result.rates):
        print("The rate is still above a threshold. Check that none of these documents is marked.")
