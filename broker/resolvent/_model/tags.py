"""A tag is stored as a key of its own, which holds only its hash."""

from collections.abc import Iterable
from hashlib import blake2b

from resolvent._protocol.layout import DIGEST, TAG

MOST_TAGS = 1000  # given at once; with once=True in all, since its edges are written in one script


def tag_key(tag: str) -> str:
    if not isinstance(tag, str):
        raise TypeError(f"A tag must be a str, not {type(tag).__name__}")
    if not tag:
        raise ValueError("A tag must not be empty")
    return TAG + blake2b(tag.encode(errors="surrogatepass"), digest_size=DIGEST // 2).hexdigest()


def tag_keys(tags: object) -> list[str]:
    if isinstance(tags, str | bytes) or not isinstance(tags, Iterable):
        raise TypeError(f"tags must be a list of str, or a function that gives one, not {type(tags).__name__}")
    if len(keys := list(dict.fromkeys(map(tag_key, tags)))) > MOST_TAGS:
        raise ValueError(f"A key takes at most {MOST_TAGS} tags at once, not {len(keys)}")
    return keys
