"""Decoding a text file into lines, with a limit on their length.

The parsers of CSV and JSON Lines get their input from `read_lines`. The limit keeps a file with no
line breaks from exhausting memory. A *log* (`is_log`) is a file that may be read while it is being
written, and so may end partway through the bytes of one character. That is an error in any other
file. Throughout, `source` is how messages name the file.
"""

import codecs
import io
from collections.abc import Iterator
from itertools import chain
from typing import IO

from calmix._io.tables.formats import MAX_LINE_CHARACTERS
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote

_TEXT_CHUNK_CHARACTERS = 2**16
# The name under which `_replace_cut_character` is registered as a handler of decoding errors.
_ALLOW_CUT_CHARACTER = "calmix.allow_cut_character"
# What Python's decoders say if the input ends inside a character.
_CUT_CHARACTER_REASONS = (
    "unexpected end of data",
    "truncated data",
    "incomplete multibyte sequence",
)


def _replace_cut_character(error: UnicodeError) -> tuple[str, int]:
    """Decode the start of a character at the end of a file as U+FFFD, and raise other errors."""
    if isinstance(error, UnicodeDecodeError) and error.reason in _CUT_CHARACTER_REASONS:
        return "\N{REPLACEMENT CHARACTER}", error.end
    raise error


codecs.register_error(_ALLOW_CUT_CHARACTER, _replace_cut_character)


def read_lines(stream: IO[bytes], source: str, encoding: str | None, is_log: bool) -> Iterator[str]:
    """Decode a text file, and return its lines with their line endings as they are."""
    errors = _ALLOW_CUT_CHARACTER if is_log else "strict"
    encoding = encoding or "utf-8"
    try:
        if codecs.lookup(encoding).name == "utf-8":
            encoding = "utf-8-sig"  # It drops the byte order mark that Excel writes.
        file = io.TextIOWrapper(stream, encoding, errors, newline="")
    except LookupError:
        raise CalmixError(
            f"Unknown encoding {quote(encoding)}. Try utf-8, cp1252 or utf-16."
        ) from None
    return chain.from_iterable(_chunks_of_lines(file, source))


def _chunks_of_lines(file: IO[str], source: str) -> Iterator[list[str]]:
    """Yield whole lines. Iterating over the file would read a line of any length into memory."""
    with file:
        for text in iter(lambda: file.read(_TEXT_CHUNK_CHARACTERS), ""):
            rest_of_line = file.readline(MAX_LINE_CHARACTERS + 1)
            lines = io.StringIO(text + rest_of_line, newline="").readlines()
            # A chunk is far shorter than the limit, so only its last line can be too long.
            if len(lines[-1]) > MAX_LINE_CHARACTERS:
                raise CalmixError(
                    f"{source} has a line longer than the limit of {MAX_LINE_CHARACTERS:,} "
                    "characters. Give each row, or each record of JSON, a line of its own."
                )
            yield lines
