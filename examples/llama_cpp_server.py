"""`python -m llama_cpp.server`, with every reply marked by `countermark.LogitsMarker`.

COUNTERMARK_KEY=chat python llama_cpp_server.py --model model.gguf
"""

import os
import secrets

import llama_cpp
import numpy as np
from llama_cpp.server.__main__ import main

from countermark import LogitsMarker

mark = LogitsMarker(os.environ["COUNTERMARK_KEY"])


class Marked(llama_cpp.Llama):
    def generate(self, tokens, *, temp, top_k, top_p, min_p, logits_processor=None, **options):
        seed, failures = secrets.randbits(64), []
        sampling = {"temperature": temp, "top_k": top_k, "top_p": top_p, "min_p": min_p}

        def processor(ids, scores):
            # The library would print an error and go on, unmarked.
            try:
                logits = np.array([scores], np.float32)
                mark(logits, [ids[len(tokens) :]], seeds=[seed], prompts=[tokens], **sampling)
                return logits[0]
            except Exception as error:
                failures.append(error)
                return scores

        # A grammar comes after this hook, and might forbid the one token that is left.
        ours = [] if options.get("grammar") else [processor]
        options["logits_processor"] = llama_cpp.LogitsProcessorList(
            [*(logits_processor or ()), *ours]
        )
        steps = super().generate(
            tokens, temp=temp, top_k=top_k, top_p=top_p, min_p=min_p, **options
        )
        for token in steps:
            if failures:
                raise failures[0]
            yield token


llama_cpp.Llama = Marked
main()
