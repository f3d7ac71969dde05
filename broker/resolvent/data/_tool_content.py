"""The parts of a tool's result, and each provider's content blocks for them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from resolvent.data._image import Image
from resolvent.data._json import freeze, thaw, to_text
from resolvent.data._providers import present, read

# A mapping is a content block in the form of MCP: audio, a resource, or text or an image with annotations.
Part = str | Image | Mapping[str, Any]


def to_part(value: object) -> Part:
    """Check a part, and reduce a block to a string or an image where that loses nothing."""
    if isinstance(value, str | Image):
        return value
    if not isinstance(value, Mapping) or not isinstance(value.get("type"), str):
        raise TypeError(f"each part of content must be a str, an Image or a dict with a type, not {value!r:.60}")
    block: Mapping[str, Any] = freeze("content", value)
    plain = image_of(block) or text_of(block)
    return plain if plain is not None and to_mcp(plain) == block else block


def text_of(part: Part) -> str | None:
    text = part.get("text") if isinstance(part, Mapping) and part["type"] == "text" else part
    return text if isinstance(text, str) else None


def image_of(part: Part) -> Image | None:
    if isinstance(part, Mapping) and part["type"] == "image":
        with suppress(TypeError, ValueError):  # a damaged image must not cost the rest of the result
            return Image(base64_data=part.get("data"), mime_type=part.get("mimeType"))
    return part if isinstance(part, Image) else None


def simplify(part: Part) -> str | Image:
    """Reduce a part to text or an image, which is all that OpenAI and Anthropic have blocks for."""
    if not isinstance(part, Mapping):
        return part
    plain = image_of(part) or text_of(part)
    return to_text(_without_binary(part)) if plain is None else plain


def _without_binary(block: Mapping[str, Any]) -> dict[str, Any]:
    shown = {key: "(omitted)" if key in ("data", "blob") else value for key, value in block.items()}
    if isinstance(resource := block.get("resource"), Mapping):
        shown["resource"] = _without_binary(resource)
    return shown


def to_mcp(part: Part) -> Any:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not isinstance(part, Image):
        return thaw(part)
    if part.url:
        return present(type="resource_link", uri=part.url, name="image", mimeType=part.mime_type)
    return {"type": "image", "data": part.base64_data, "mimeType": part.mime_type}


def to_openai_chat(part: str | Image) -> str:
    return part if isinstance(part, str) else f"[image: {part.url or f'{part.mime_type}, omitted'}]"


def to_openai_responses(part: str | Image) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": part.url or part.to_data_url()}


def from_openai(block: Any) -> Part:
    match fields := read("an OpenAI content part", block, "type"):
        case {"type": "text" | "input_text", "text": str(text)}:
            return text
        case {"type": "input_image", "image_url": str(url)}:
            return Image.from_data_url(url) if url.startswith("data:") else Image(url=url)
    return fields


def to_anthropic(part: str | Image) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = present(url=part.url) or {"media_type": part.mime_type, "data": part.base64_data}
    return {"type": "image", "source": {"type": "url" if part.url else "base64", **source}}


def from_anthropic(block: Any) -> Part:
    match fields := read("an Anthropic content block", block, "type"):
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image", "source": {"type": "base64", "media_type": mime_type, "data": data}}:
            return Image(base64_data=data, mime_type=mime_type)
        case {"type": "image", "source": {"type": "url", "url": url}}:
            return Image(url=url)
    return fields
