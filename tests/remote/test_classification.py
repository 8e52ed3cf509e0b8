"""Classifying with a model on a server, which may or may not give probabilities."""

import pytest

import guidegen as gg
from tests.byte_models import CHAT, random_model
from tests.remote.standin import says
from tests.serving import serving

KINDS = ["bug", "fee", "other"]


@pytest.mark.parametrize("multi", [False, True])
def test_guidegen_serve_gives_the_local_probabilities(multi):
    with random_model(chat_template=CHAT) as local, serving(local) as url, gg.load(url) as remote:
        here, there = (lm.classify("I paid.", KINDS, multi=multi) for lm in (local, remote))
    assert there.probabilities == pytest.approx(here.probabilities)


def test_a_server_without_probabilities_chooses_a_label(remote):
    lm, _ = remote(says("fee"))
    answer = lm.classify("I paid.", KINDS)
    assert (answer.value, answer.probabilities) == ("fee", None)


def test_a_server_without_probabilities_chooses_several_labels(remote):
    lm, _ = remote(says('{"labels": ["fee", "bug", "fee"]}'), kind="openai")
    assert lm.classify("I paid.", KINDS, multi=True).value == ["fee", "bug"]


def test_a_server_without_probabilities_refuses_a_threshold(remote):
    lm, _ = remote()
    with pytest.raises(gg.InputError, match="threshold needs each label's probability"):
        lm.classify("I paid.", KINDS, threshold=0.5)
