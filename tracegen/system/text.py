"""Finds the encoding of a user's file and the delimiter of a table, in the same way for every reader."""

import codecs
import csv
import json
from collections.abc import Callable

_SNIFFED_CHARACTERS = 2048
"""How much of a header is looked at. The time that `csv.Sniffer` takes grows faster than the length."""


def encoding_of(start: bytes) -> str:
    """Return the codec for a file that begins with these bytes: UTF-8, UTF-16 or UTF-32.

    A byte-order mark is optional. A file in a Windows code page counts as UTF-8, so decode with `errors="replace"`:
    that keeps its ASCII text and replaces its other letters.
    """
    return json.detect_encoding(start)


def as_utf8(start: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
    """Return a file's first bytes as UTF-8 without a byte-order mark, and a function that converts each later chunk.

    This is for parsers that take bytes. UTF-8 and binary content pass through without being decoded or copied.
    """
    encoding = encoding_of(start)
    decoder = codecs.getincrementaldecoder(encoding)("replace")

    def convert(chunk: bytes) -> bytes:
        return chunk if encoding.startswith("utf-8") else decoder.decode(chunk).encode()

    return convert(start).removeprefix(codecs.BOM_UTF8), convert


def delimiter_of(header: str, candidates: str = "\t;|,") -> str:
    """Return which of `candidates` separates the cells of a CSV header line, or a comma if it has only one cell."""
    sniffer = csv.Sniffer()
    # Left alone it prefers commas, which a spreadsheet does not quote in a header such as `ID;Name;Time, ms`.
    sniffer.preferred = sorted(candidates, key=header.count, reverse=True)
    try:
        return sniffer.sniff(header[:_SNIFFED_CHARACTERS].strip("\r\n"), candidates).delimiter
    except csv.Error:
        return ","
