"""Decode a delimited text file, and split it into records."""

import codecs
import csv
import io
import json
import re
import string
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from tiledist.formats.paths import split_suffix
from tiledist.formats.rows import STANDARD_STREAM, ReadOptions
from tiledist.formats.text.compression import estimate_decompressed_size
from tiledist.sources.limits import COLUMN_LIMIT, LINE_LIMIT
from tiledist.tables.spill import Spill

_SNIFFED_LINES = 20
# The csv module's sniffer takes quadratic time on quotes, so its sample is small.
_SNIFFED_CHARACTERS = 1 << 14
_BLOCK_SIZE = 1 << 20
_MAX_COMMENT_LINES = 200
# Unlike a color such as #ff0000 or a heading such as #id, a comment has a space in its first field.
COMMENT = re.compile(r"#[^\t;,|]* ")


class TextFile:
    """A delimited text file that can be read more than once, even if it came through a pipe."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        suffix, self._compression = split_suffix(path)
        self._path = path
        self._skip_rows = options.skip_rows
        self._content: bytes | None = None
        self.has_quotes = options.quotes is not False
        self.column_errors: dict[int, str] = {}
        if suffix == ".xlsx" or path == STANDARD_STREAM or not path.is_file():
            text_cache, key = {} if options.text_cache is None else options.text_cache, (path, options.array_name)
            if key not in text_cache and suffix == ".xlsx":
                from tiledist.formats.text.workbook import convert_sheet_to_csv

                text_cache[key] = convert_sheet_to_csv(*key)
            elif key not in text_cache:
                text_cache[key] = sys.stdin.buffer.read() if path == STANDARD_STREAM else path.read_bytes(), {}
            self._content, self.column_errors = text_cache[key]
        if suffix == ".xlsx":
            options, self.has_quotes = replace(options, encoding="utf-8", delimiter=","), True
        self.file_size = path.stat().st_size if self._content is None else len(self._content)
        self._text_size = float(self.file_size)
        if self._compression is not None:
            self._text_size = estimate_decompressed_size(self._open_source(), self._compression)
        with self._open_binary() as stream:
            # Reads the byte-order mark: UTF-8, UTF-16 or UTF-32.
            self.encoding = options.encoding or json.detect_encoding(stream.read(4))
        try:
            with self._open_text() as text:
                head = _read_sniffed_lines(self._iter_raw_lines(text))
        except LookupError:
            raise ValueError(f"--encoding {self.encoding!r} is unknown; try utf-8, cp1252 or utf-16") from None
        self.delimiter = options.delimiter or _sniff_delimiter(head, suffix)
        # Arrow neither treats a run of spaces as one delimiter, nor recognizes a quote after a space.
        padded_quote = re.compile(f'{re.escape(self.delimiter)} +"(?!")')
        self.is_arrow_compatible = self.delimiter != " " and not any(map(padded_quote.search, head))

    def _open_source(self) -> pa.NativeFile:
        return pa.OSFile(bytes(self._path)) if self._content is None else pa.BufferReader(self._content)

    def _open_binary(self) -> pa.NativeFile:
        return pa.input_stream(self._open_source(), compression=self._compression)

    def estimate_size(self) -> float:
        """Return the size of the text in bytes. For a large compressed file it is extrapolated from a prefix."""
        return self._text_size

    def _iter_limited_lines(self, text: TextIO) -> Iterator[str]:
        max_length = LINE_LIMIT.get_max_count(self.file_size)
        while line := text.readline(min(max_length + 1, sys.maxsize)):
            LINE_LIMIT.enforce(len(line), self.file_size)
            yield line

    def _iter_raw_lines(self, text: TextIO) -> Iterator[str]:
        """Return an iterator of the lines. Only a compressed file can have one that is longer than itself."""
        return text if self._compression is None else self._iter_limited_lines(text)

    def _iter_record_lines(self, text: TextIO) -> Iterator[str]:
        """Yield the lines for the csv module, which would reject the quotes of a comment above the table."""
        is_preamble = True
        for line in self._iter_raw_lines(text):
            if len(line) > self.file_size:
                COLUMN_LIMIT.enforce(line.count(self.delimiter) + 1, self.file_size)
            if is_preamble and (is_preamble := line.startswith("#") or line.isspace()):
                try:
                    next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True, strict=True))
                except csv.Error:
                    line = line.replace('"', "'") if COMMENT.match(line) else line
            yield line.strip(string.whitespace) + "\n" if self.delimiter == " " else line

    @contextmanager
    def _open_text(self) -> Iterator[TextIO]:
        try:
            with self._open_binary() as stream, io.TextIOWrapper(stream, self.encoding, newline="") as text:
                for _ in islice(self._iter_raw_lines(text), self._skip_rows):
                    pass
                yield text
        except UnicodeError as error:
            raise ValueError(
                f"is not {self.encoding.removesuffix('-sig')} text; name its encoding with --encoding "
                "(cp1252 for a Western European file from Windows), or save it as UTF-8"
            ) from error

    def open_utf8(self, line_number: int, spill: Spill) -> tuple[pa.NativeFile, int]:
        """Return a UTF-8 stream of the file, and the number of its lines up to and including line `line_number`."""
        if codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig"):
            return self._open_binary(), line_number
        with self._open_text() as text:
            blocks = iter(lambda: text.read(_BLOCK_SIZE).encode(), b"")
            return pa.BufferReader(
                spill.store_bytes(blocks) if spill.is_on_disk else b"".join(blocks)
            ), line_number - self._skip_rows

    def iter_lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line's number, and its text without the line ending."""
        with self._open_text() as text:
            yield from enumerate((line.rstrip("\r\n") for line in self._iter_raw_lines(text)), self._skip_rows + 1)

    def read_lines(self) -> list[str]:
        """Return the lines without their line endings. A last line ending is followed by an empty line."""
        with self._open_text() as text:
            return text.read().replace("\r\n", "\n").replace("\r", "\n").split("\n")

    def contains_quote(self) -> bool:
        """Return whether a double quote occurs anywhere in the file."""
        with self._open_binary() as stream:
            return any(b'"' in block for block in iter(lambda: stream.read(_BLOCK_SIZE), b""))

    def iter_records(self, *, verbatim: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yield each record's first line number and its fields, stripped unless `verbatim`. A blank line has none."""
        with self._open_text() as text:
            reader = csv.reader(
                self._iter_record_lines(text),
                delimiter=self.delimiter,
                quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
                skipinitialspace=not (verbatim and self.is_arrow_compatible),
                strict=True,
            )
            line = self._skip_rows + 1
            try:
                for fields in reader:
                    yield line, fields if verbatim else [field.strip() for field in fields]
                    line = self._skip_rows + reader.line_num + 1
            except csv.Error as error:
                raise ValueError(
                    f"line {line} has a quote that is not closed where its field ends ({error}); "
                    "pass --no-quotes if quotes are ordinary characters in this file"
                ) from error


def _read_sniffed_lines(lines: Iterator[str]) -> list[str]:
    """Return the first lines that are not blank. Leading comments, with their quotes, mislead the sniffer."""
    head = list(islice(lines, _SNIFFED_LINES))
    if head and all(map(COMMENT.match, head)):
        head += islice(lines, _MAX_COMMENT_LINES)
    head = [line for line in head if line.strip()]
    start = sum(1 for _ in takewhile(COMMENT.match, head))
    start -= bool(start) and '"' not in head[start - 1]  # The last may be the header, as "#OTU ID" is.
    return (head[start:] if len(head) - start > 1 else head)[:_SNIFFED_LINES]


def _sniff_delimiter(lines: list[str], suffix: str) -> str:
    sniffer = csv.Sniffer()
    # Where a comma and another delimiter both fit, the commas are decimal marks.
    sniffer.preferred = ["\t", ";", ",", "|", " "]
    # Titles and comments have no delimiters, so if sniffing all lines fails, retry with the later ones.
    for start in 0, 1, len(lines) // 2:
        sample = [line.rstrip("\r\n")[:_SNIFFED_CHARACTERS] for line in lines[start:]]
        while sum(map(len, sample)) > _SNIFFED_CHARACTERS:
            sample.pop()
        with suppress(csv.Error):
            return sniffer.sniff("\n".join(sample), "\t;,|" if suffix in (".csv", ".tsv") else "\t;,| ").delimiter
    return "\t" if suffix in (".tsv", ".tab") else ","
