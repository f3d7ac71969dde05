import asyncio

import numpy as np
import pytest

from resolvent.agents import Embedder
from resolvent.data import Document, Embedding, TextSegment
from resolvent.testing import in_process_worker
from tests.support import Events, Gate, background


class Model:
    def __init__(self, second=0):
        self.batches, self.second = [], second

    def __call__(self, texts):
        self.batches.append(texts)
        return np.array([[len(text), self.second] for text in texts])

    async def later(self, texts):
        return self(texts).tolist()


def lengths(embeddings):
    return [embedding.vector[0] for embedding in embeddings]


def test_each_distinct_text_is_embedded_once_across_processes(broker, other):
    model, gate, events = Model(), Gate(), Events(other)
    here, there = (Embedder(each, lambda texts: gate() and model(texts), name="m") for each in (broker, other))
    first = background(here.embed_documents, ["a", "bb", "a"])
    gate.entered()
    second = background(there.embed_documents, [TextSegment("bb", {"page": 1}), Document("ccc"), np.str_("a"), ""])
    events.reach("joined", 2)
    gate.open()
    assert (lengths(first.result()), lengths(second.result())) == ([1, 2, 1], [2, 3, 1, 0])
    assert sorted(model.batches) == [["a", "bb"], ["ccc", ""]]


def test_queries_documents_models_and_versions_are_keyed_apart(broker):
    documents, queries = Model(1), Model(2)
    embedder = Embedder(broker, documents, name="m", query_function=queries)
    assert embedder.embed_documents(["a"]) == [Embedding([1, 1])]
    assert embedder.embed_query("a") == embedder.embed_query("a") == Embedding([1, 2])
    assert Embedder(broker, Model(3), name="n").embed_documents(["a"]) == [Embedding([1, 3])]
    assert Embedder(broker, Model(4), name="m", version=2).embed_query("a") == Embedding([1, 4])
    assert documents.batches == queries.batches == [["a"]]


def test_one_name_is_for_one_function(broker):
    model = Model()
    Embedder(broker, model, name="m")
    Embedder(broker, model, name="m")
    with pytest.raises(ValueError, match="name= of its own"):
        Embedder(broker, Model(), name="m")


@pytest.mark.parametrize("asynchronous", [False, True])
def test_workers_embed_in_batches_while_the_caller_sees_progress(broker, other, asynchronous):
    model, unused, progress = Model(), Model(), []
    options = {"name": "m", "size": 4, "queue": "embeddings", "timeout": 60}
    Embedder(other, model.later if asynchronous else model, **options)
    embedder = Embedder(broker, unused, **options)
    texts = ["x" * count for count in range(10)]
    with in_process_worker(other):
        assert lengths(embedder.embed_documents(iter(texts), progress=lambda *n: progress.append(n))) == [*range(10)]
        assert lengths(asyncio.run(embedder.aembed_documents(texts))) == [*range(10)]
        assert asyncio.run(embedder.aembed_query("abc")) == Embedding([3, 0])
    assert (sorted(map(len, model.batches)), unused.batches, progress[-1]) == ([1, 2, 4, 4], [], (10, 10))
    assert embedder.embed_documents([]) == []


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda texts: [[1.0]], "1 values for 2 items"),
        (lambda texts: [[1.0], [1.0, 2.0]], "one dimension"),
        (lambda texts: [[1.0], [float("nan")]], "finite"),
        (lambda texts: [1.0, 2.0], "one-dimensional"),
        (lambda texts: None, "got NoneType"),
        (lambda texts: Model().later(texts), "async def"),
    ],
)
def test_bad_vectors_are_an_error_and_are_not_stored(real, function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Embedder(real.broker(), function, name="m").embed_documents(["a", "b"])
    assert real.keys({"v"}) == []


@pytest.mark.parametrize(("texts", "message"), [("text", "list of texts"), (["a", None], "not NoneType")])
def test_what_is_no_list_of_texts_is_refused(real, texts, message):
    with pytest.raises(TypeError, match=message):
        Embedder(real.broker(), Model(), name="m").embed_documents(texts)


def test_the_real_model_is_loaded_once_in_each_process(real):
    child = real.child("""
        import os
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import fastembed
        from resolvent import Broker
        from resolvent.agents import Embedder

        loads, load = [], fastembed.TextEmbedding.__init__
        fastembed.TextEmbedding.__init__ = lambda *args, **kwargs: loads.append(os.getpid()) or load(*args, **kwargs)
        embedder = Embedder.from_fastembed(Broker(), "Xenova/all-MiniLM-L6-v2", size=1, model_options={"threads": 1})
        print(len(loads))
        cat, taxes = embedder.embed_documents(["A kitten sleeps.", "Taxes are due in April."])
        query = embedder.embed_query("a young cat")
        print(len(loads), query.dimension, query.cosine_similarity(cat) > query.cosine_similarity(taxes) + 0.2)
        if os.fork() == 0:
            print(embedder.embed_query("in the child").dimension, loads.count(os.getpid()))
            os._exit(0)
        os.wait()
    """)
    assert [child.line() for _ in range(3)] == ["0", "1 384 True", "384 1"]
