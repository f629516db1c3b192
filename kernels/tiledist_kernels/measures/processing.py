"""The string preprocessing that `process=` selects."""

import difflib
import functools
import itertools
import string
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..algorithms.strings import Strings
from ..contract import Backend

_DIACRITICS = range(0x300, 0x370), range(0x1AB0, 0x1B00), range(0x1DC0, 0x1E00), range(0xFE20, 0xFE30)
"""The marks that are accents. Others, such as the vowels of Devanagari and Thai, spell words."""
_OPTIONAL_VOWEL_SCRIPTS = "ARABIC", "HEBREW", "SAMARITAN", "SYRIAC"
"""Scripts that are usually written without their combining vowel and cantillation marks."""
_FORMAT_CHARACTERS = (
    "\N{SOFT HYPHEN}\N{ARABIC TATWEEL}\N{ARABIC LETTER MARK}\N{WORD JOINER}\N{ZERO WIDTH NO-BREAK SPACE}",
    map(chr, range(0x200B, 0x2010)),  # The zero-width space and joiners, and the direction marks.
    map(chr, (*range(0x202A, 0x202F), *range(0x2066, 0x206A))),  # Bidirectional embeddings and isolates.
    map(chr, range(0xFE00, 0xFE10)),  # Variation selectors.
)
_REPLACEMENTS = dict.fromkeys(itertools.chain(*_FORMAT_CHARACTERS), "") | {
    "\N{LATIN SMALL LETTER DOTLESS I}": "i",
    "\N{LATIN SMALL LETTER DOTLESS J}": "j",
    "\N{ARABIC LETTER ALEF WASLA}": "\N{ARABIC LETTER ALEF}",
}
"""Characters that only affect rendering, and letters that differ by a mark although Unicode does not decompose them."""


class _LazyTranslationTable(dict[int, str]):
    """A table for `str.translate` that converts each character on its first lookup."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code_point: int) -> str:
        return self.setdefault(code_point, self._convert(chr(code_point)))


def _strip_diacritic(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    name = unicodedata.name(character, "")
    is_optional_vowel = unicodedata.category(character) == "Mn" and name.startswith(_OPTIONAL_VOWEL_SCRIPTS)
    if is_optional_vowel or any(ord(character) in block for block in _DIACRITICS):
        return ""
    # Unicode does not decompose the letters that have a stroke, such as ø and ł, but it names them.
    base, _, mark = name.partition(" WITH ")
    return unicodedata.lookup(base) if mark == "STROKE" and base[:-1].endswith(" LETTER ") else character


def _replace_punctuation(character: str) -> str:
    return " " if character in string.punctuation or unicodedata.category(character).startswith("P") else character


_DIACRITIC_TABLE, _PUNCTUATION_TABLE = (
    _LazyTranslationTable(_strip_diacritic),
    _LazyTranslationTable(_replace_punctuation),
)


def _remove_accents(text: str) -> str:
    return (
        text
        if text.isascii()
        else unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text).translate(_DIACRITIC_TABLE))
    )


def _fold_case(text: str) -> str:
    return (
        text.lower() if text.isascii() else unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())
    )


STEPS: dict[str, Callable[[str], str]] = {
    "accents": _remove_accents,
    "case": _fold_case,
    "punctuation": lambda text: " ".join(text.translate(_PUNCTUATION_TABLE).split()),
    "token_order": lambda text: " ".join(sorted(text.split())),
}
"""In the order of application: removing an accent can produce an uppercase letter, and tokens are sorted last."""


def _resolve_steps(process: Any) -> list[Callable[[str], str]]:
    if callable(process):
        return [process]
    if isinstance(process, bool | np.bool_):
        return list(STEPS.values()) if process else []
    names = process.replace(",", " ").split() if isinstance(process, str) else process
    if not isinstance(names, Iterable):
        raise TypeError(f"process must be True, a function, or names from {', '.join(STEPS)}; not {process!r}")
    selected_names = set()
    for name in names:
        step = str(name).lower().replace("-", "_")
        if step != "all" and step not in STEPS:
            suggestion = "".join(
                f"; did you mean {close_match!r}?" for close_match in difflib.get_close_matches(step, STEPS, 1)
            )
            raise ValueError(f"process has no step {name!r} (it has {', '.join(STEPS)} and all){suggestion}")
        selected_names.add(step)
    return [step for name, step in STEPS.items() if selected_names & {name, "all"}]


def _apply_steps(steps: list[Callable[[str], str]], rows: Strings, _: Backend) -> Strings:
    texts, missing = rows.to_list(), rows.missing.copy()
    for row in np.flatnonzero(~rows.missing).tolist():
        text = texts[row]
        for step in steps:
            text = step(text)
        if not isinstance(text, str):
            raise TypeError(f"process must return a string, but returned {text!r:.60} for {texts[row]!r:.60}")
        if text != texts[row] and not text.strip():  # Otherwise "-" and "???" would be duplicates.
            text, missing[row] = "", True
        texts[row] = text
    return Strings.from_texts(texts, missing)


def make_process_transform(process: Any) -> Callable[[Strings, Any], Strings] | None:
    """Return the `Binding.transform` for the parameter `process`, or None if it selects no step.

    >>> transform = make_process_transform("case,accents,punctuation,token_order")
    >>> transform(Strings.from_texts(["Wałęsa, Lech"]), None).to_list()
    ['lech walesa']
    """
    steps = [] if process is None else _resolve_steps(process)
    return functools.partial(_apply_steps, steps) if steps else None
