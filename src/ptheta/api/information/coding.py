"""A shortest prefix code for a distribution."""

import zlib
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from bitarray import bitarray
from bitarray.util import deserialize, serialize

from ptheta.api.information.counts import Shares, as_pandas
from ptheta.api.information.laws import MOST_OUTCOMES, law_of
from ptheta.core.errors import DataError, UnsupportedError
from ptheta.measures import huffman, information

_CHECK_BYTES = 4
_NUMBERS = int | float


class HuffmanCode:
    """The prefix code of least mean length for probabilities, counts, text or a discrete model.

    The symbols of an array are its positions, and those of a model with several columns are
    tuples. A symbol of probability 0 gets no code. The same counts give the same code in any order.

    >>> code = HuffmanCode("abracadabra")
    >>> code.codes["a"], code.decode(code.encode("barb"))
    ('0', 'barb')
    """

    def __init__(self, distribution: Any) -> None:
        law = law_of(distribution)
        shares = law.shares() if law else Shares.of(distribution)
        if shares is None:
            raise UnsupportedError(
                f"A Huffman code needs a list of at most {MOST_OUTCOMES:,} outcomes with exact "
                "probabilities, which this model does not have. Use joint_table(model, columns)."
            )
        pairs = zip(shares.index.tolist(), shares.values.ravel().tolist(), strict=True)
        self.probabilities: dict[Any, float] = dict(
            sorted((pair for pair in pairs if pair[1]), key=_order)
        )
        lengths = huffman.code_lengths(np.array(list(self.probabilities.values())))
        self._bits = dict(zip(self.probabilities, huffman.canonical_codes(lengths), strict=True))
        self._is_bytes = isinstance(distribution, bytes)
        self._is_text = isinstance(distribution, str)

    @cached_property
    def _fingerprint(self) -> int:
        return zlib.crc32(repr(list(self.codes.items())).encode(errors="replace"))

    @property
    def codes(self) -> dict[Any, str]:
        return {symbol: bits.to01() for symbol, bits in self._bits.items()}

    @property
    def lengths(self) -> dict[Any, int]:
        return {symbol: len(bits) for symbol, bits in self._bits.items()}

    @property
    def mean_length(self) -> float:
        """In bits for each symbol."""
        return sum(share * len(self._bits[symbol]) for symbol, share in self.probabilities.items())

    @property
    def entropy(self) -> float:
        """In bits: no code has a smaller mean length."""
        return information.entropy(np.array(list(self.probabilities.values()))) / np.log(2).item()

    def table(self) -> pd.DataFrame:
        """Each symbol's probability, code and length, commonest first."""
        parts: dict[str, dict[Any, Any]] = {
            "probability": self.probabilities,
            "code": self.codes,
            "length": self.lengths,
        }
        frame = pd.DataFrame(
            {"symbol": list(self._bits)} | {name: list(own.values()) for name, own in parts.items()}
        )
        return frame.sort_values("probability", ascending=False, kind="stable", ignore_index=True)

    def encode(self, message: Iterable[Any]) -> bytes:
        """The message's bits, with 5 more bytes that give their number and check them."""
        if isinstance(message := as_pandas(message), pd.DataFrame):
            is_one = message.shape[1] == 1
            message = message.iloc[:, 0] if is_one else message.itertuples(index=False, name=None)
        symbols = message.tolist() if isinstance(message, np.ndarray | pd.Series) else message
        symbols = symbols if isinstance(symbols, str | bytes | list) else list(symbols)
        bits = bitarray(endian="big")
        try:
            bits.encode(self._bits, symbols)
        except (TypeError, ValueError) as error:
            at = next(
                i
                for i, own in enumerate(symbols)
                if not pd.api.types.is_hashable(own) or own not in self._bits
            )
            raise DataError(
                f"Symbol {at + 1} of the message, {symbols[at]!r}, has no code. Build the code "
                "with a count above 0 for every symbol."
            ) from error
        packed = serialize(bits)
        return packed + self._check(packed)

    def decode(self, data: bytes) -> Any:
        """A list of symbols; text or bytes if the code was built from those."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise DataError(f"decode takes the bytes that encode gave, not {type(data).__name__}.")
        packed, check = bytes(data[:-_CHECK_BYTES]), bytes(data[-_CHECK_BYTES:])
        if not packed or check != self._check(packed):
            raise DataError("The stream is truncated or damaged, or was written with another code.")
        symbols = deserialize(packed).decode(self._bits)
        return (
            "".join(symbols)
            if self._is_text
            else bytes(symbols)
            if self._is_bytes
            else list(symbols)
        )

    def _check(self, packed: bytes) -> bytes:
        return zlib.crc32(packed, self._fingerprint).to_bytes(_CHECK_BYTES)

    def __repr__(self) -> str:
        return (
            f"HuffmanCode: {len(self._bits):,} symbols, mean length {self.mean_length:.4f} bits, "
            f"entropy {self.entropy:.4f} bits"
        )


def _order(pair: tuple[Any, float]) -> tuple[bool, Any]:
    """An order that symbols of any types have."""
    symbol = pair[0]
    return (False, symbol) if isinstance(symbol, _NUMBERS) else (True, repr(symbol))
