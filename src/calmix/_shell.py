"""Commands that are printed for the user to run."""

import re
import shlex
import sys
from collections.abc import Sequence
from itertools import groupby


def command(words: Sequence[str]) -> str:
    """One printable line, for this system's shell."""
    return (windows_command if sys.platform == "win32" else posix_command)(words)


def path_word(path: object) -> str:
    """A path that cannot be taken for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def posix_command(words: Sequence[str]) -> str:
    return " ".join(shlex.quote(word) if word.isprintable() else _printed(word) for word in words)


def _printed(word: str) -> str:
    """printf makes the control characters, so that none reaches the terminal."""
    raw = word.encode(errors="surrogateescape")
    escaped = "".join(chr(byte) if re.match(rb"[\w./ ]", bytes([byte])) else f"\\{byte:03o}" for byte in raw)
    return f"\"$(printf '{escaped}')\""


def windows_command(words: Sequence[str]) -> str:
    """Double quotes suit cmd and PowerShell alike, unless either would expand something inside them.

    Then the line is PowerShell's, and starts with its call operator, at which cmd stops without running anything.
    """
    if all(word.isprintable() and not re.search(r'[%!$`"“”„]|\\$|^$', word) for word in words):
        return " ".join(word if re.fullmatch(r"[\w./\\:=-]+", word) else f'"{word}"' for word in words)
    return "& " + " ".join(map(_for_powershell, words))


def _for_powershell(word: str) -> str:
    parts = [
        "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", "".join(run)) + "'"
        if printable
        else "+".join(f"[char]::ConvertFromUtf32({ord(char)})" for char in run)
        for printable, run in groupby(word, str.isprintable)
    ]
    return (parts or ["''"])[0] if word.isprintable() else f"({'+'.join(parts)})"
