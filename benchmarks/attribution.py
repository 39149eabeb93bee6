"""Six keys over two models: is each of 300 texts given to the key that wrote it?"""

from shared_runs import LARGER, SMALL, replies, share

from countermark import Detector, Profile

keys = [
    Profile.create(f"key-{index}", model=model, scheme=scheme, secret=bytes([index]) * 32)
    for index, (model, scheme) in enumerate(
        (model, scheme) for model in (SMALL, LARGER) for scheme in ("gumbel", "gumbel", "nested")
    )
]
detector, right, wrong = Detector(keys), [], []
for index, key in enumerate(keys):
    for reply in replies("attribution", key, prompts=slice(50 * index, 50 * index + 50)):
        found = detector.detect(reply.text)
        right.append(found.key == key.name)
        wrong.append(any(span.key != key.name for span in found.spans))
print("right key:", share(right))
print("any wrong key:", share(wrong))
