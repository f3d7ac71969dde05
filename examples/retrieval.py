"""Answer a question from a folder of text files, embedding only the segments that are new.

resolvent run --app examples.retrieval:broker -- python -m examples.retrieval FOLDER "QUESTION"
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from langchain_core.vectorstores import InMemoryVectorStore
from rich.console import Console
from rich.progress import Progress

from resolvent import Broker, Event
from resolvent.agents import Embedder
from resolvent.data import Document, TextSegment, split
from resolvent.integrations.langchain import BrokerEmbeddings, to_langchain

broker = Broker()
embedder = Embedder.from_fastembed(broker, "Xenova/all-MiniLM-L6-v2", queue="embeddings", timeout=600, size=32)


def load(folder: Path) -> Iterator[TextSegment]:
    """The segments of every text file under `folder`. Hidden files are passed over."""
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts):
            try:
                yield from split(Document.from_file(path), size=500, overlap=50)
            except (OSError, ValueError) as error:
                print(f"Skipped: {error}", file=sys.stderr)


def embed(segments: list[TextSegment]) -> int:
    """Have the pool embed the segments, and return how many of their texts had no embedding yet."""
    stored = set()

    @broker.on_event
    def note(event: Event) -> None:
        if event.kind == "hit":
            stored.add(event.key)

    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task("Embedding", total=len(segments))
        embedder.embed_documents(segments, progress=lambda done, _: bar.update(task, completed=done))
    return len({segment.text for segment in segments}) - len(stored)


def main() -> None:
    parser = argparse.ArgumentParser(description="Find the passage of a folder that best answers a question.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    arguments = parser.parse_args()
    if not (segments := list(load(arguments.folder))):
        parser.error(f"{arguments.folder} is not a folder with text files in it")
    print(f"{len(segments)} segments, {embed(segments)} newly embedded")

    store = InMemoryVectorStore(BrokerEmbeddings(embedder))  # it finds every segment's embedding in Redis
    store.add_documents([to_langchain(segment) for segment in segments])
    (best,) = store.similarity_search(arguments.question, k=1)
    print(f"{best.metadata[Document.FILE_NAME]}: {best.page_content}")


if __name__ == "__main__":
    main()
