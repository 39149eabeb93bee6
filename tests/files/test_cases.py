"""Marked files as programs save them give their key and payload through every interface.

The texts are model-written. The PDFs come from Chromium and LibreOffice, and the other files
imitate what mail programs, terminals and editors write.
"""

import json
import shutil
from pathlib import Path

import httpx
import pytest
import toy
from running import serving

from countermark import Keyring, detect, detect_file, read_document
from countermark.service.tokens import Tokens

CASES = Path(__file__).with_name("cases")
HOMOGLYPH = ("hg", "0000002a")
CHARACTER_MARKS = {
    "chat-completion.json": HOMOGLYPH,
    "comment.docx": HOMOGLYPH,
    "forwarded.eml": HOMOGLYPH,
    "libreoffice-export.pdf": HOMOGLYPH,
    "memo.odt": HOMOGLYPH,
    "memo.txt": (None, None),
    "nbsp.html": ("us", "0000002a"),
    "no-body-tag.html": HOMOGLYPH,
    "powershell.txt": HOMOGLYPH,
    "takeout.mbox": HOMOGLYPH,
}
TOKEN_MARKS = {
    "altchunk.docx": ("news", None),
    "batch.jsonl": ("news", None),
    "narrow-columns.pdf": ("news", None),
    "padded-terminal.txt": ("news", None),
    "stub-plain-part.eml": ("news", None),
    "windows-1252.html": ("news", None),
}
NEWS = (
    "keygen news --model HuggingFaceTB/SmolLM2-135M-Instruct --scheme gumbel "
    "--set context=3 --set layers=2 --set random_share=0.1"
)


def check_every_interface(cli, folder, expected):
    ring, paths = Keyring(folder), [CASES / name for name in expected]
    rows = toy.json_lines(cli("detect", *paths, "--json").out)
    assert {Path(it["file"]).name: (it["key"], it["payload"]) for it in rows} == expected

    cli("scan", *paths, "-o", output := folder.with_name("rows.jsonl"), "--workers", 1)
    scanned = toy.json_lines(output.read_text())
    assert [row | {"discovery": bool(row["key"])} for row in rows] == scanned

    token = Tokens(folder / "service").add("me", "trusted", 1000)
    with (
        serving(folder, "--workers", "1") as (url, _, _),
        httpx.Client(base_url=url, trust_env=False, timeout=None) as client,
    ):
        for path, row in zip(paths, rows, strict=True):
            assert [it.to_dict() for it in detect_file(path, ring)] == [row]
            assert detect(read_document(path), ring).to_dict().items() <= row.items()
            answer = client.post(
                f"/v1/detect/document?format={path.suffix[1:]}",
                content=path.read_bytes(),
                headers={"Authorization": f"Bearer {token}"},
            ).json()
            assert all(answer[it] == row[it] for it in row.keys() - {"file", "position", "id"})


def test_character_marks(cli, keyring):
    shutil.copytree(CASES.with_name("cases-keyring"), keyring.folder)
    check_every_interface(cli, keyring.folder, CHARACTER_MARKS)


@pytest.mark.real_model
def test_token_marks(cli, keyring):
    assert cli(*NEWS.split(), "--secret-file", CASES / "secret.txt").status == 0
    check_every_interface(cli, keyring.folder, TOKEN_MARKS)


@pytest.mark.parametrize("name", [it for it in CHARACTER_MARKS if it != "memo.txt"])
def test_standard_input_needs_no_name(cli, keyring, name):
    shutil.copytree(CASES.with_name("cases-keyring"), keyring.folder)
    row = json.loads(cli("detect", "--json", stdin=(CASES / name).read_bytes()).out)
    assert (row["key"], row["payload"]) == CHARACTER_MARKS[name]
