import asyncio
from datetime import date, datetime
from decimal import Decimal
from http import HTTPStatus
from pathlib import PurePosixPath
from uuid import UUID

import pytest
from langchain_core.documents import Document as LangChainDocument
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.vectorstores import InMemoryVectorStore

from resolvent.data import Document, split
from resolvent.integrations.langchain import BrokerEmbeddings, from_langchain, to_langchain


class Counting(DeterministicFakeEmbedding):
    asked: list

    def embed_documents(self, texts):
        self.asked.append(texts)
        return super().embed_documents(texts)

    def embed_query(self, text):
        self.asked.append(text)
        return super().embed_query(text)


def test_two_vector_stores_embed_each_text_once(broker, other):
    model = Counting(size=8, asked=[])
    here, there = (InMemoryVectorStore(BrokerEmbeddings.wrap(each, model, name="fake")) for each in (broker, other))
    here.add_texts(["cats", "dogs"])
    asyncio.run(there.aadd_texts(["dogs", "cats", "fish"]))
    assert here.similarity_search("dogs", k=1)[0].page_content == "dogs"
    assert asyncio.run(there.asimilarity_search("dogs", k=1))[0].page_content == "dogs"
    assert model.asked == [["cats", "dogs"], ["fish"], "dogs"]
    assert here.embeddings.embed_query("dogs") == pytest.approx(model.embed_query("dogs"), rel=1e-6)


def test_the_same_embeddings_can_be_wrapped_again(broker):
    model = Counting(size=2, asked=[])
    for _ in range(2):
        BrokerEmbeddings.wrap(broker, model, name="fake").embed_query("a")
    assert model.asked == ["a"]


def test_a_document_makes_the_round_trip():
    metadata = {"id": 7, "tags": ["a", 1], "draft": False, "author": None, "box": {"x": 0.5}}
    for original in (LangChainDocument("Grüße\r\n", id="d1", metadata=metadata), LangChainDocument("")):
        assert to_langchain(from_langchain(original)) == original


def test_metadata_that_loaders_produce_becomes_plain():
    given = [date(2026, 1, 2), datetime(2026, 1, 2, 3, 4), PurePosixPath("a/b"), Decimal("1.10"), {2, 1}, HTTPStatus.OK]
    document = from_langchain(LangChainDocument("text", metadata={"all": {"of": tuple(given)}}))
    assert document.metadata["all"] == {"of": ["2026-01-02", "2026-01-02T03:04:00", "a/b", "1.10", [1, 2], 200]}
    assert to_langchain(Document("text", {"id": UUID(int=1)})).metadata == {"id": str(UUID(int=1))}
    with pytest.raises(TypeError, match="handle"):
        from_langchain(LangChainDocument("text", metadata={"handle": object()}))


def test_segments_of_one_document_do_not_replace_each_other_in_a_store():
    segments = split(from_langchain(LangChainDocument("One two.\n\nThree four.", id="d1")), size=12)
    store = InMemoryVectorStore(DeterministicFakeEmbedding(size=2))
    store.add_documents([to_langchain(segment) for segment in segments])
    assert [entry["metadata"] for entry in store.store.values()] == [{"langchain_id": "d1", "index": n} for n in (0, 1)]


def test_the_wrong_kind_of_object_is_refused():
    with pytest.raises(TypeError, match=r"BrokerEmbeddings\.wrap"):
        BrokerEmbeddings(DeterministicFakeEmbedding(size=2))
    with pytest.raises(TypeError, match="a LangChain Document"):
        from_langchain(Document("text"))
