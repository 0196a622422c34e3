"""The advice fits the budget on the whole log, wherever it is written, when the two halves disagree."""

import html
import math

import numpy as np
import pytest

from slatewise.config.file import load_config
from tests.offline.test_tune import figures_in, is_held_out

REQUESTS = range(1200)
HELD_OUT = [request for request in REQUESTS if is_held_out(request)]
SECOND_SLOT = 1 / math.log2(3)


def labelled_log(write, hurt):
    """After a, top-k takes b, λ = 0.9 takes c and λ = 0.01 takes d.

    All users like a. Those who are `hurt` like b and c too. As many as 60 other held-out users like b and c,
    and 60 more like d, so that the held-out half's interval is wide.
    """
    items = {"a": "9,[1 0]", "b": "8,[1 0]", "c": "7.99,[1 1]", "d": "0,[0 1]"}
    likes = dict.fromkeys([*hurt, *HELD_OUT[-60:]], "bc") | dict.fromkeys(HELD_OUT[-120:-60], "d")
    rows = (
        f"{request},{item},{cells},{int(item in likes.get(request, 'a'))}\n"
        for request in REQUESTS
        for item, cells in items.items()
    )
    return write("request_id,id,score,embedding,label\n" + "".join(rows)), likes


def ndcg_loss(likes, requests, second):
    """By the definition, for slates of a and then `second`."""

    def total(second):
        liked = [likes.get(request, "a") for request in requests]
        ideals = [1 + SECOND_SLOT * (len(each) > 1) for each in liked]
        return sum(np.divide([("a" in each) + SECOND_SLOT * (second in each) for each in liked], ideals))

    return 1 - total(second) / total("b")


def assert_advice(cli, log, folder, flags, weight):
    """The terminal, the report, the figures and the config all give this λ. At 1 that is top-k."""
    said = cli("tune", log, "--out", folder, "-k", 2, "--strategy", "mmr", *flags).out
    figures, headline = figures_in(folder), "Keep top-k" if weight == 1 else f"Use mmr at λ = {weight}"
    report = html.unescape((folder / "report.html").read_text())
    assert said.startswith(headline)
    assert figures["summary"].startswith(headline)
    assert f"<h1>{headline}" in report
    assert (figures["recommended"] or figures["top_k"])["policy"]["relevance_weight"] == weight
    assert load_config(folder / "config.yaml").policies["default"].relevance_weight == weight
    assert figures["rejected"]["policy"]["relevance_weight"] == 0.01
    assert not figures["rejected"]["fits_budget"]
    for text in (said, report):
        assert "The first choice, mmr at λ = 0.01, was rejected" in text
        assert ("The held-out half helped to choose" in text) == (weight != 1)
    return figures


@pytest.mark.parametrize(("weights", "advised"), [("0.9,0.01", 0.9), ("0.01", 1)])
@pytest.mark.parametrize("hurt", [80, 95], ids=["within the margin", "over the budget"])
def test_a_budget_on_labels(cli, write, tmp_path, weights, advised, hurt):
    log, likes = labelled_log(write, HELD_OUT[:hurt])
    figures = assert_advice(cli, log, tmp_path, ["--lambda", weights, "--budget", "2%"], advised)
    whole, held_out = (figures["rejected"][part]["ndcg"] for part in ("whole_log", "held_out"))
    loss = ndcg_loss(likes, REQUESTS, "d")
    assert -whole["change"] / (whole["mean"] - whole["change"]) == pytest.approx(loss)
    assert (loss > 0.02) == (hurt == 95)
    assert ndcg_loss(likes, HELD_OUT, "d") > 0.03
    assert held_out["requests"] == len(HELD_OUT)


@pytest.mark.parametrize(("weights", "advised"), [("0.99,0.01", 0.99), ("0.01", 1)])
def test_a_budget_on_scores(cli, write, tmp_path, weights, advised):
    """After a, λ = 0.99 takes c and λ = 0.01 takes d, which is the worst item of a few held-out requests."""

    def rows(request):
        items = ["a,9,[1 0]", "b,8,[1 0]", "c,7.99,[1 1]", f"d,{0 if request in HELD_OUT[:4] else 7.9},[0 1]"]
        return "".join(f"{request},{item}\n" for item in [*items, "e,6,[1 0]", "f,4,[1 0]", "g,0,[1 0]"])

    log = write("request_id,id,score,embedding\n" + "".join(map(rows, range(50))))
    figures = assert_advice(cli, log, tmp_path, ["--lambda", weights], advised)
    first = {part: figures["rejected"][part]["relevance_retained"] for part in ("choosing", "held_out")}
    assert -first["held_out"]["high"] < 0.02  # That half alone does not clearly show it to be over.
    assert -sum(half["change"] * half["requests"] for half in first.values()) / 50 > 0.02
