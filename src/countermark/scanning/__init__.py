"""Detection over a corpus: in parallel, resumable, with false discoveries controlled."""
