"""`mark` with a model's key, through the real search on a toy model."""

import numpy as np
import pytest
import torch
import toy

from countermark import Profile, detect, mark
from countermark.engines import beams
from countermark.engines.beams import Beam
from countermark.engines.drafting import Request
from countermark.generation import rewriting
from countermark.generation.rewriting import pieces_of
from countermark.text import embedding


@pytest.mark.parametrize(("scheme", "payload"), [("gumbel", None), ("gumbel", "c0"), ("kgw", None)])
def test_the_search_marks_a_text_with_wordings_that_pass(writer, prose, scheme, payload):
    key = Profile.create("k", model=writer.name, scheme=scheme, secret=bytes(32))
    key, text = key.with_payload_bits(8) if payload else key, "\n\n".join(prose(8, 3))
    marked = mark(key, text, model=writer, payload=payload)
    found = detect(marked, key)
    assert (found.verdict, found.payload) == ("marked", payload) and not detect(text, key).marked


def test_a_piece_stays_if_every_wording_fails_a_check(writer, prose, monkeypatch):
    key = Profile.create("k", model=writer.name, secret=bytes(32))
    text = "\n\n".join(prose(8, 4))
    first, second, *others = pieces_of(text)
    monkeypatch.setattr(rewriting, "lost", lambda piece, *_: "names" if piece == first else None)
    monkeypatch.setattr(
        embedding, "embed", lambda texts, _: np.c_[[it != second for it in texts]] * 1.0
    )
    marked = mark(key, text, model=writer)
    assert first in marked and second in marked and not any(it in marked for it in others)


def request(source):
    return Request("", source, [5] * 30 + [source[0]] * 2, 12)


def test_a_beam_knows_how_far_it_has_come_and_at_what_cost():
    beam = Beam(request((11, 12, 13, 14, 15, 16)), np.arange(7))
    for token, whole, edits in (
        (11, [11, 12, 13, 14, 15, 16], 0),
        (20, [11, 20, 13, 14, 15, 16], 1),
        (12, [11, 20, 12, 13, 14, 15, 16], 1),
    ):
        beam = beam.then(token, 0.0, ends=False)
        assert (beam.whole, beam.score) == (whole, -edits * beams.EDIT)
    ended = beam.then(toy.END, 0.0, ends=True)
    assert (ended.whole, ended.score) == ([11, 20, 12], -5 * beams.EDIT)


def test_beams_keep_their_own_history_as_they_are_reordered(writer, monkeypatch):
    monkeypatch.setattr(beams, "FOLLOWING", np.inf)
    requests = [request((11, 12, 13, 14, 15, 16)), request((21, 22, 23))]
    found = beams.search(writer, requests, lambda options: np.zeros(len(options)), 3)
    assert {beam.request for beam in found} == set(requests)
    for beam in found:
        states = writer.model.model(torch.tensor([[*beam.request.prompt, *beam.tokens[:-1]]]))
        logits = writer.model.lm_head(states.last_hidden_state)[0, -len(beam.tokens) :]
        expected = logits.log_softmax(dim=1)[range(len(logits)), beam.tokens].sum().item()
        assert beam.log_chance == pytest.approx(expected, abs=1e-3)
