"""Detection with and without entropy weights, on the default scheme's unsteered replies."""

from shared_runs import KEYS, SMALL, replies, share

from countermark import Detector, entropy_weigher

key = KEYS["gumbel"]
texts = [key.tokenizer.decode(reply.tokens[:50]) for reply in replies("robustness", key)]
for model in (None, "distilbert/distilgpt2", SMALL):
    detector = Detector(key, weigher=model and entropy_weigher(model))
    print(f"50 tokens, weighted by {model}:", share([detector.detect(it).marked for it in texts]))
