"""Derive the synonym table of the robustness trials from WordNet 3.0.

apt-get install wordnet-base && python tools/build_synonyms.py
"""

import gzip
import json
from pathlib import Path

WORDNET = Path("/usr/share/wordnet")
DATA = Path(__file__).parents[1] / "src/countermark/evaluation/data"


def records(path):
    """The fields of each line of a WordNet file, after its licence header."""
    return [line.split() for line in path.read_text().splitlines() if not line.startswith(" ")]


def main():
    table, usage = {}, {}
    for part in ("noun", "verb", "adj", "adv"):
        synsets = {
            fields[0]: fields[4 : 4 + 2 * int(fields[3], 16) : 2]
            for fields in records(WORDNET / f"data.{part}")
        }
        for word, _, senses, *rest in records(WORDNET / f"index.{part}"):
            tagged, commonest = int(rest[-int(senses) - 1]), rest[-int(senses)]
            others = [w for w in synsets[commonest] if w != word and w.isalpha() and w.islower()]
            # Only words seen in WordNet's tagged corpus, in their commonest part of speech.
            if word.isalpha() and len(word) > 2 and others and tagged > usage.get(word, 0):
                table[word], usage[word] = others, tagged
    packed = gzip.compress(json.dumps(table, sort_keys=True).encode(), mtime=0)
    (DATA / "synonyms.json.gz").write_bytes(packed)
    notice = [line for line in (WORDNET / "data.noun").read_text().splitlines() if line[0] == " "]
    lines = (line.strip().partition(" ")[2] for line in notice)
    (DATA / "WORDNET-LICENSE").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
