"""countermark resources."""

from countermark.nlp.resources import install


def resources() -> None:
    """Install the English models that the wording and syntax schemes use.

    About 370 MB, from their makers. Whatever is there already is kept.
    """
    for ready in install():
        print(ready, flush=True)
