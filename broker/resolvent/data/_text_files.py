"""Reading text files as people save them."""

import codecs
import re
from pathlib import Path

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Tabs, line ends, form feeds, separators and what terminals leave in logs are text; these are not.
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19]")
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
_ADVICE = "If it is text, name its encoding with encoding=..."


def read_text(path: Path, encoding: str | None) -> str:
    """Return the file's text with `\\n` line ends, or raise ValueError naming the file."""
    data = path.read_bytes()
    if data.startswith(b"%PDF-"):  # one without compressed streams would pass for text
        raise ValueError(f"{path} is a binary file (PDF), not text. Extract its text first.")
    encoding = encoding or _detect(path, data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not valid {encoding} at byte {error.start}. {_ADVICE}") from None
    _refuse_binary(path, text)
    return text.removeprefix("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _refuse_binary(path: Path, text: str) -> None:
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise ValueError(f"{path} is a binary file, not text: line {line} has a NUL character. {_ADVICE}")
    sample = text[:65536]
    if len(_CONTROL.findall(sample)) > max(1, len(sample) // 100):
        raise ValueError(f"{path} is a binary file, not text. {_ADVICE}")


def _detect(path: Path, data: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    # In UTF-16 without a mark, the high byte of each Latin character is zero.
    for high, low, encoding in ((1, 0, "utf-16-le"), (0, 1, "utf-16-be")):
        if b"\0" in data and data[high::2].count(0) - data[low::2].count(0) > len(data) // 4:
            _refuse_binary(path, data.decode(encoding, "replace"))
            return encoding
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return _detect_single_byte(path, data)
    return "utf-8"


def _detect_single_byte(path: Path, data: bytes) -> str:
    """Nearly any bytes decode as Windows-1252, so first rule out what it would garble."""
    as_utf8 = data.decode("utf-8", "replace")
    _refuse_binary(path, as_utf8)
    if as_utf8.count("\ufffd") * 2 <= len(_NON_ASCII.findall(as_utf8)):
        return "utf-8"  # mostly UTF-8, so damaged: decoding it says where
    # Western words have an accent here and there; other scripts fill whole words with high bytes.
    runs = re.findall(rb"[\x80-\xff]+", data)
    in_words = sum(len(run) for run in runs if len(run) > 3 and len(set(run)) > 2)
    if in_words * 2 > sum(map(len, runs)):
        raise ValueError(f"{path} is not in UTF-8, UTF-16 or Windows-1252. {_ADVICE}")
    return "windows-1252"
