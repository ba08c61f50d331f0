"""`quotes_from(source=)`: a quotation stands in the document that the answer cites."""

import dataclasses
from types import SimpleNamespace

import pytest

from feedback_middleware import Call, ConfigurationError, RetryableFailure
from feedback_middleware.validators import quotes_from

REFUNDS, SHIPPING = "Refunds take 14 days.", "Shipping is free."
CHECK = quotes_from("chunks", fields=["claims.quote"], source="claims.chunk")


def feedback(answer, chunks=(REFUNDS, SHIPPING), check=CHECK):
    try:
        return check(answer, call=Call({"chunks": chunks}))
    except RetryableFailure as failure:
        return failure.feedback


def claim(quote, chunk):
    return {"claims": [{"quote": quote, "chunk": chunk}]}


@pytest.mark.parametrize(
    ("chunks", "right", "wrong"),
    [
        ([REFUNDS, SHIPPING], 0, 1),
        ([REFUNDS, SHIPPING], "0", "1"),
        ({"a": REFUNDS, "b": SHIPPING}, "a", "b"),
        ({7: REFUNDS, 8: SHIPPING}, "7", 8),
        ([{"id": 1, "text": REFUNDS}, {"id": 0, "text": SHIPPING}], 1, 0),
        ([SimpleNamespace(id="a", text=REFUNDS), SimpleNamespace(id="b", text=SHIPPING)], "a", "b"),
        ([{"id": None, "text": REFUNDS}, {"id": None, "text": SHIPPING}], 0, 1),
    ],
)
def test_a_quotation_passes_only_under_its_own_source(chunks, right, wrong):
    assert feedback(claim("14 days", right), chunks) is None
    told = feedback(claim("14 days", wrong), chunks)
    assert "is not in the source" in told and "claims.0.chunk" in told


@pytest.mark.parametrize("chunk", [-2, 2, None, False, "", "Refunds"])
def test_an_unknown_source_is_answered_with_the_known_ones(chunk):
    assert 'must be one of "0", "1"' in feedback(claim("14 days", chunk))


@pytest.mark.parametrize("quote", ["", " ", ".", "\u200b", None, []])
def test_a_quotation_may_not_be_empty(quote):
    assert "is empty" in feedback(claim(quote, 0))


@pytest.mark.parametrize(
    "answer",
    [
        {},
        {"claims": "14 days"},
        {"claims": ["14 days"]},
        {"claims": [{"quote": "14 days"}]},
        {"claims": [{"chunk": 0}]},
        claim("14 days", [0, 1]),
        claim("14 days", []),
        claim("days. Shipping", 0),
    ],
)
def test_what_cites_no_single_source_is_rejected(answer):
    assert feedback(answer)


def test_an_answer_may_have_no_claims():
    assert feedback({"claims": []}) is None and feedback({"claims": None}) is None


def test_one_source_may_stand_above_several_quotations():
    check = quotes_from("chunks", fields=["claims.quote"], source="chunk")
    answer = {"chunk": 0, "claims": [{"quote": "Refunds"}, {"quote": "free"}]}
    told = feedback(answer, check=check)
    assert "claims.1.quote" in told and "claims.0.quote" not in told


@pytest.mark.parametrize("dropped", ["[REDACTED]", {"text": "[REDACTED]"}])
def test_a_dropped_document_backs_no_claim(dropped):
    for quote in ("[REDACTED]", "text"):
        assert feedback(claim(quote, 1), [REFUNDS, dropped])


@dataclasses.dataclass
class Record:
    id: str
    body: str


class Printed:
    def __init__(self, id, body):
        self.id, self.body = id, body

    def __repr__(self):
        return f"Printed(id={self.id!r}, body={self.body!r})"


def langchains(id, body):
    return pytest.importorskip("langchain_core.documents").Document(
        body, id=id, metadata={"body": 1}
    )


@pytest.mark.parametrize(
    "chunks",
    [
        lambda id, body: [{"id": id, "body": body}],
        lambda id, body: [{"id": id, "more": {"body": body, "origin": id}}],
        lambda id, body: {id: {"body": body}},
        lambda id, body: [Record(id, body)],
        lambda id, body: [Printed(id, body)],
        lambda id, body: [langchains(id, body)],
    ],
)
def test_neither_the_name_of_a_field_nor_the_id_is_a_quotation(chunks):
    for quote in ("body", "id", "faq", "faq body Refunds", "Document"):
        assert "is not in the source" in feedback(claim(quote, "faq"), chunks("faq", REFUNDS))
    for quote in ("body", "faq"):
        assert feedback(claim(quote, "faq"), chunks("faq", "The faq has a body.")) is None


def test_a_value_that_equals_the_index_is_a_quotation():
    assert feedback(claim("0", 0), [{"stock": "0"}]) is None


def test_a_quotation_does_not_run_from_one_field_into_the_next():
    chunks = [{"title": "Never", "text": REFUNDS}]
    assert feedback(claim("Never", 0), chunks) is None
    assert feedback(claim("Never refunds", 0), chunks)


def test_mistakes_are_refused():
    for fields, source in [(None, "chunk"), (["claims.quote"], "sources.id"), (["quote"], "quote")]:
        with pytest.raises(ConfigurationError, match="beside the quotations"):
            quotes_from("chunks", fields, source=source)
    with pytest.raises(ConfigurationError, match="mapping or a list"):
        feedback(claim("14 days", 0), REFUNDS)
