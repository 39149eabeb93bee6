"""How much of a key an outsider learns by collecting its text, for each context width.

The outsider keeps every (context, token) pair of 250 replies, and so knows that those score well.
The figure is the share of the pairs in 50 further replies that are among them.
"""

from shared_runs import KEYS, replies

for run, name in (("context", "context-2"), ("robustness", "gumbel"), ("context", "context-4")):
    size = KEYS[name].scheme.context + 1
    pairs = [
        {tuple(reply.tokens[at : at + size]) for at in range(len(reply.tokens) - size + 1)}
        for reply in replies(run, KEYS[name])
    ]
    for collected in (25, 250):
        known = set().union(*pairs[:collected])
        learned = sum(len(own & known) for own in pairs[250:]) / sum(map(len, pairs[250:]))
        print(f"context {size - 1}, after {200 * collected:,} tokens: {learned:.1%}")
