"""No copy that `protect` writes holds a key or the service's state."""

import base64
import gzip
import shutil
from pathlib import Path

import pytest
import toy
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import countermark
from countermark import CountermarkError, Keyring
from countermark.audit import plant, protect
from countermark.keys.packed import pack
from countermark.keys.secret_files import secret_files
from countermark.service.tokens import Tokens

SECRET = "a long passphrase that someone kept in a text file"


@pytest.fixture
def source(cli, tmp_path, writer, prose):
    """Documents and code, and under `private` every way to leave a secret beside them."""
    (private := tmp_path / "source/private").mkdir(parents=True)
    ring, outside = Keyring(private / "ring"), Keyring(tmp_path / "outside")
    ring.create("used", model=writer.name)
    other = ring.create("other", scheme="homoglyph", secret=SECRET.encode())
    ring.export("used", private / "export")
    outside.create("far", scheme="homoglyph")
    profile = (outside.folder / "far.json").read_text()
    (private / "secret.txt").write_text(SECRET + "\n")
    (private / "renamed.txt").write_text(profile, "utf-16")
    (private / "packed.json.gz").write_bytes(gzip.compress(profile.encode()))
    (private / "settings.md").write_text(f"The key is {other.keys[0].hex()}.")
    for kind in ("zip", "gztar"):
        shutil.make_archive(private / "backup", kind, outside.folder)
    (private / "link.json").symlink_to(outside.folder / "far.json")
    (private / "linked").symlink_to(outside.folder)
    assert cli("serve", "tokens", "add", "ann", "--state", private / "state").status == 0
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    pem = Ed25519PrivateKey.generate().private_bytes(*form, serialization.NoEncryption())
    (private / "state/signing-key.pem").write_bytes(pem)
    (private.parent / "essay.txt").write_text("\n\n".join(prose(0, 20)))
    shutil.copy(Path(countermark.__file__).with_name("audit") / "triggers/sites.py", private.parent)
    return private.parent


def leaked(folder):
    return [it for it in folder.glob("private/**/*") if it.is_symlink() or not it.is_dir()]


def test_a_reworded_copy_has_none(source, writer, tmp_path):
    done = protect(Keyring(source / "private/ring")["used"], source, tmp_path / "out", model=writer)
    assert not leaked(tmp_path / "out") and (tmp_path / "out/essay.txt").exists()
    assert done.files == 1 and str(source / "private/secret.txt") in done.withheld


@pytest.mark.parametrize("trigger", ["textmarker", "coprotector"])
def test_a_planted_copy_has_none(cli, source, tmp_path, trigger):
    for number in range(3):
        (source / f"code{number}.py").write_text(
            "".join(f"def f{number}_{n}(a):\n    b = a + {n}\n    return b\n" for n in range(70))
        )
    options = "--trigger", trigger, "--keyring", source / "private/ring"
    run = cli("protect", "used", source, "-o", tmp_path / "out", *options)
    assert run.status == 0 and "used.json: it belongs to a key" in run.err
    assert not leaked(tmp_path / "out") and (tmp_path / "out/essay.txt").exists()


def test_a_secret_file_is_known_by_a_keyring_elsewhere(tmp_path):
    (ring := Keyring(tmp_path / "ring")).create("k", scheme="homoglyph", secret=SECRET.encode())
    (path := tmp_path / "notes").write_text(SECRET)
    assert secret_files([path], toy.profile(), ring) == {path}
    assert not secret_files([path], toy.profile())


@pytest.mark.parametrize(
    "spell",
    [
        lambda key: key.hex().upper(),
        lambda key: key.hex(":").upper(),
        lambda key: key.hex("\n", 8),
        lambda key: ", ".join(f"0x{it:02X}" for it in key),
        lambda key: "".join(f"\\x{it:02x}" for it in key),
        lambda key: base64.b64encode(key).decode(),
        lambda key: base64.urlsafe_b64encode(key).decode(),
    ],
)
def test_a_key_is_known_however_it_is_spelt(tmp_path, spell):
    (path := tmp_path / "notes.txt").write_text(f"It is {spell(toy.profile().keys[1])}.")
    assert secret_files([path], toy.profile()) == {path}
    assert not secret_files([path], toy.profile(secret=1))


def test_packed_keys_and_the_gateways_tokens_are_secrets(tmp_path):
    line = pack([toy.profile("unispach", secret=7)])
    (tmp_path / "site.keys").write_text(f"{line[:60]}\n{line[60:]}")
    (tmp_path / "compose.yaml").write_text(f'environment:\n  COUNTERMARK_PACKED_KEYS: "{line}"')
    Tokens(tmp_path).add("ann", "chat")
    files = {it for it in tmp_path.rglob("*") if it.is_file()}
    assert len(files) == 3 and secret_files(files, toy.profile()) == files


def test_a_key_alone_is_refused(source, tmp_path):
    with pytest.raises(CountermarkError, match="holds a key"):
        plant(toy.profile(), source / "private/ring/used.json", tmp_path / "out", "textmarker")


def test_code_that_only_speaks_of_keys_is_no_secret():
    assert not secret_files(Path(countermark.__file__).parent.rglob("*.py"), toy.profile())
