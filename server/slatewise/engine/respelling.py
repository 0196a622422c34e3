"""A column's values in their one spelling, or as the parts that a ban sees.

The model's functions are the only definition of both. They are too slow to call for every candidate, so a
kernel converts plain text by what they make of each character, and the process remembers what they made of
any other value, such as a decimal, padded text or a list in brackets.
"""

import re
import secrets
import unicodedata
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.kernels import respelling
from slatewise.engine.kernels.memo import Memo, remember
from slatewise.engine.keys import NO_SPANS, Keys, KeySource, distinct_rows
from slatewise.engine.limits import Budget
from slatewise.jit.struct import Packed
from slatewise_client.model.columns import as_text
from slatewise_client.model.matching import LIST_MARKS, ban_parts
from slatewise_client.model.values import spelling

REMEMBERED_VALUES = 2**16
_USUAL_PARTS = 4
_LONGEST_CONVERTED = (
    4096  # In bytes. A longer text is left to Python, unless it is ASCII that stays as it is.
)
_EXPONENT = re.compile(r"[eE][-+]?([0-9]{2,3})\b")

# What Python takes to respell, in the units of a `Budget`.
_WORK_PER_TERM, _WORK_PER_CHARACTER = 1000, 30
_SLOW_WORK_PER_TERM = 5000
"""What a value may really take, for each of its usual terms. A list in brackets is the slowest."""
_BYTES_PER_TERM, _BYTES_PER_CHARACTER = 100, 8


class Terms(NamedTuple):
    """Keys to match. Entry i owns `words[ends[i]:ends[i + 1]]`, or `words[i]` when there are no ends."""

    words: NDArray[np.int64]
    ends: NDArray[np.int64] | None


def spelled(values: Keys, budget: Budget | None = None) -> Keys:
    """The values in their one spelling."""
    if respelling.all_spelled.call(values.words):
        return values
    return Keys(_SPELLER.convert(values, budget).words, SpelledTexts(values.source))


def parts_of(values: Keys, budget: Budget | None = None) -> Terms:
    """Each value's `ban_parts`."""
    return _DIVIDER.convert(values, budget)


class SpelledTexts:
    """A source's values in their one spelling, each made when it is asked for."""

    def __init__(self, source: KeySource) -> None:
        self._source = source

    def __getitem__(self, index: int) -> str:
        return spelling(self._source[index])


def _stands_alone(character: str) -> bool:
    """Whether it is no space, and never joins the character before it as accents and Hangul's jamo do."""
    is_jamo = "\u1100" <= character <= "\u11ff"
    return not character.isascii() and unicodedata.category(character)[0] in "LNPS" and not is_jamo


def _new_memo(values: int, terms: int) -> Packed:
    return Packed(
        Memo,
        index=np.zeros((2 * values + 1, 3), np.int64),
        seed=secrets.randbits(63),
        ends=np.zeros(values + 1, np.int64),
        words=np.empty((terms, 2), np.int64),
        entries=np.zeros(1, np.int64),
    )


class _Converter:
    """Applies one of the model's functions to columns. Any number of threads may use it at once.

    A memo is only ever added to. When it is full an empty one takes its place, and calls in flight keep
    the old one.
    """

    def __init__(self, terms_of: Callable[[str], list[str]], *, for_ban: bool) -> None:
        self._terms_of, self._for_ban = terms_of, for_ban
        self._usual_terms = _USUAL_PARTS if for_ban else 1
        self._characters = np.full(0x10000, respelling.UNSEEN, np.uint32)
        scratch = np.empty(_LONGEST_CONVERTED, np.uint8)  # Kernels keep the GIL while they use it.
        self._conversion = Packed(
            respelling.Conversion,
            for_ban=for_ban,
            characters=self._characters,
            scratch=scratch,
            key=np.empty((1, 2), np.int64),
        )
        self._forget()

    def convert(self, values: Keys, budget: Budget | None) -> Terms:
        """The terms of each value, of which there is at least one."""
        shared = own = self._memo
        count = len(values.words)
        texts = values.spans() if respelling.any_hashed.call(values.words) else NO_SPANS
        words, ends = np.empty((self._usual_terms * count, 2), np.int64), np.empty(count + 1, np.int64)
        while True:
            addresses = (self._conversion.address, shared.address, own.address)
            size, missed = respelling.respell.call(addresses, values.words, *texts, words, ends)
            if missed:
                if not self._learn_characters():
                    own = self._ask_python(values, np.flatnonzero(ends[1:] == ends[:-1]), budget)
            elif size > len(words):
                if budget is not None:
                    budget.spend(10 * size, 16 * size)
                words = np.empty((size, 2), np.int64)
            else:
                return Terms(words[:size], None if size == count else ends)

    def _learn_characters(self) -> bool:
        """Fill in the characters that kernels have newly seen. Returns whether there were any."""
        seen = np.flatnonzero(self._characters == respelling.SEEN).tolist()
        for code in seen:
            character = chr(code)
            term = self._terms_of(character)[0]
            is_plain = (
                _stands_alone(character) and len(term) == 1 and len(term.encode()) == len(character.encode())
            )
            self._characters[code] = ord(term) if is_plain else respelling.NOT_PLAIN
        return bool(seen)

    def _ask_python(self, values: Keys, rows: NDArray[np.int64], budget: Budget | None) -> Packed:
        """Convert the values in these rows. Returns a memo of them all, however many they are."""
        rows = rows[distinct_rows(values.words[rows])]
        if budget is not None:
            budget.spend(_WORK_PER_TERM * len(rows), _BYTES_PER_TERM * len(rows))
            budget.expect(_SLOW_WORK_PER_TERM * self._usual_terms * len(rows))
        texts = list(map(as_text, values.take(rows)))
        if budget is not None:
            self._charge_for_length(" ".join(texts), budget)
        terms = list(map(self._terms_of, texts))
        words = Keys.of(list(chain.from_iterable(terms))).words
        ends = np.cumsum([0, *map(len, terms)], dtype=np.int64)
        own = _new_memo(len(rows), len(words))
        remember.call(own.address, values.words[rows], words, ends)
        # Later calls go by the texts' own keys. A damaged snapshot may pair a text with another's key.
        shared = self._memo  # This keeps it alive, should another thread replace it.
        if not remember.call(shared.address, Keys.of(texts).words, words, ends):
            self._forget()
        return own

    def _charge_for_length(self, text: str, budget: Budget) -> None:
        more_terms = sum(map(text.count, LIST_MARKS)) if self._for_ban else 0
        characters = len(text) + sum(map(int, _EXPONENT.findall(text)))  # 9e+999 is written out.
        budget.spend(
            _WORK_PER_TERM * more_terms + _WORK_PER_CHARACTER * characters,
            _BYTES_PER_TERM * more_terms + _BYTES_PER_CHARACTER * characters,
        )

    def _forget(self) -> None:
        self._memo = _new_memo(REMEMBERED_VALUES, self._usual_terms * REMEMBERED_VALUES)


_SPELLER = _Converter(lambda text: [spelling(text)], for_ban=False)
_DIVIDER = _Converter(ban_parts, for_ban=True)
