import numpy as np
import pytest

from countermark.errors import CountermarkError
from countermark.nlp.encoder import DEFAULT, embed, pinned

TEXTS = ["The cat sat on the mat.", "Interest rates rose.", "A cat was sitting on a rug.", ""]


@pytest.mark.real_model
def test_like_meanings_lie_close_whatever_the_batch():
    vectors = embed(TEXTS)
    assert vectors.dtype == np.float32
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert vectors[0] @ vectors[2] > 0.6 > 0.2 > vectors[0] @ vectors[1]
    assert np.allclose(np.concatenate([embed([text]) for text in TEXTS]), vectors, atol=1e-6)
    assert embed([]).shape == (0, 384)
    assert embed(["cut \ud83d emoji " * 10_000]).shape == (1, 384)
    assert pinned(DEFAULT) == DEFAULT


def test_a_folder_whose_files_changed_is_refused(tmp_path):
    (tmp_path / "onnx").mkdir()
    for name in ("onnx/model.onnx", "tokenizer.json"):
        (tmp_path / name).write_text("other")
    with pytest.raises(CountermarkError, match="have changed"):
        embed(TEXTS, f"{tmp_path}@{'0' * 40}")
