"""Finds the encoding of a user's file and the delimiter of a table, in the same way for every reader."""

import codecs
import json
from typing import Any, BinaryIO


def encoding_of(start: bytes) -> str:
    """Return the codec for a file that begins with these bytes: UTF-8, UTF-16 or UTF-32.

    A byte-order mark is optional. A file in a Windows code page counts as UTF-8, so decode with `errors="replace"`:
    that keeps its ASCII text and replaces its other letters.
    """
    return json.detect_encoding(start)


def as_utf8(stream: Any) -> BinaryIO:
    """Return a buffered binary stream as UTF-8 without a byte-order mark. UTF-8 and binary content pass as they are."""
    encoding = encoding_of(stream.peek(4)[:4])
    return stream if encoding == "utf-8" else codecs.EncodedFile(stream, "utf-8", encoding, "replace")


def delimiter_of(header: str, candidates: str = "\t;|,") -> str:
    """Return the one of `candidates` that a CSV header line has most often outside quotes.

    `csv.Sniffer` takes the comma in `ID;Name;Time, ms`, which is how a spreadsheet saves such a header.
    """
    return max(candidates, key="".join(header.split('"')[::2]).count)
