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


@pytest.mark.parametrize("kind", ["bert", "xlm-roberta"])
def test_safetensors_weights_give_the_vectors_that_transformers_gives(kind, tmp_path):
    import torch
    import toy
    from transformers import AutoConfig, AutoModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    config = AutoConfig.for_model(
        kind, vocab_size=500, num_attention_heads=4, initializer_range=0.1, **sizes
    )
    (model := AutoModel.from_config(config).eval()).save_pretrained(tmp_path)
    toy.engine().save(str(tmp_path / "tokenizer.json"))
    texts = toy.texts(None, 12, rows=3)
    ids = torch.tensor([toy.engine().encode(text).ids for text in texts])
    expected = torch.nn.functional.normalize(model(ids).last_hidden_state.mean(dim=1)).detach()
    assert embed(texts, str(tmp_path)) == pytest.approx(expected.numpy(), abs=0.01)
