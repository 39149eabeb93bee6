import torch

from countermark.models.kv_cache import LockstepBatch


def test_rows_agree_with_reading_each_text_afresh(toy_model):
    with torch.inference_mode():
        rows = LockstepBatch(toy_model, [[5, 6, 7], [5, 6, 8, 9]])
        rows.keep([1, 0, 1])
        rows.read([[10], [11, 12], [13]])
        texts = [5, 6, 8, 9, 10], [5, 6, 7, 11, 12], [5, 6, 8, 9, 13]
        afresh = toy_model.model(torch.tensor(texts)).logits[:, -1]
    torch.testing.assert_close(rows.logits, afresh, atol=1e-4, rtol=0)
