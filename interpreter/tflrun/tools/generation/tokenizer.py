"""Text to tokens and back, by a `tokenizer.json` or a SentencePiece model."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tflparse import InputError, ParseError
from tflparse.extras import require

LONGEST_TOKEN = 256  # characters. Text that cannot fit the cache even so is never tokenised

# A tokenizer.json does not say which of its tokens ends a text or a turn. These are the usual ones.
_END_MARKERS = (
    *("</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>"),
    *("<|im_end|>", "<|eot_id|>", "<|end|>", "<end_of_turn>", "<turn|>"),
)
_MARKER = re.compile(r"(<[^<>]+>|\[[^\[\]]+\])")

# GPT-2 spells a byte as itself if that is a visible letter, and the others as the letters from 256 on.
_HIDDEN_BYTES = (*range(0x21), *range(0x7F, 0xA1), 0xAD)
_LETTER_OF_BYTE = {byte: 256 + rank for rank, byte in enumerate(_HIDDEN_BYTES)}
_BYTE_OF_LETTER = {chr(_LETTER_OF_BYTE.get(byte, byte)): bytes([byte]) for byte in range(256)}


def check_unicode(text: str, what: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{what} is not valid Unicode at character {error.start}") from None


@contextmanager
def _blamed(name: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # the libraries raise a bare Exception, and Rust's panic is not even that
        raise ParseError(f"{name} is not a usable tokenizer.json or SentencePiece model: {error}") from None


class _HuggingFace:
    def __init__(self, name: str, data: bytes) -> None:
        library = require("tokenizers", extra="generate")
        with _blamed(name):
            tokenizer = library.Tokenizer.from_str(data.decode("utf-8-sig"))
            if hasattr(tokenizer, "compile"):  # from 1.0, which Python 3.10 cannot have
                tokenizer.padding = tokenizer.truncation = None
                tokenizer = tokenizer.compile()
            else:
                tokenizer.no_padding()
                tokenizer.no_truncation()
            self._tokenizer = tokenizer
            plain, framed = self.encode("a"), tokenizer.encode("a").ids
        self.start = framed[: framed.index(plain[0])] if plain and plain[0] in framed else []
        self.ends: list[int] = []

    def find(self, piece: str) -> int | None:
        return self._tokenizer.token_to_id(piece)

    def piece(self, token: int) -> str | None:
        return self._tokenizer.id_to_token(token)

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: list[int]) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=True)


class _SentencePiece:
    def __init__(self, name: str, data: bytes, spells_bytes: bool) -> None:
        self._processor = require("sentencepiece", extra="generate").SentencePieceProcessor()
        with _blamed(name):
            self._processor.LoadFromSerializedProto(data)
        self._spells_bytes = spells_bytes
        self.start = [token for token in [self._processor.bos_id()] if token >= 0]
        self.ends = [token for token in [self._processor.eos_id()] if token >= 0]

    def find(self, piece: str) -> int | None:
        token = self._processor.piece_to_id(piece)
        return token if self.piece(token) == piece else None

    def piece(self, token: int) -> str | None:
        return self._processor.id_to_piece(token) if token < len(self._processor) else None

    def encode(self, text: str) -> list[int]:
        """Templates spell out control tokens such as <s>, which the library would take for plain text."""
        tokens, done = [], 0
        for match in _MARKER.finditer(text):
            if (token := self.find(match[0])) is not None and self._processor.is_control(token):
                tokens += [*self._encode_plain(text[done : match.start()]), token]
                done = match.end()
        return tokens + self._encode_plain(text[done:])

    def _encode_plain(self, text: str) -> list[int]:
        if self._spells_bytes:
            text = text.encode().decode("latin-1").translate(_LETTER_OF_BYTE)
        return self._processor.encode(text)

    def decode(self, tokens: list[int]) -> str:
        text = self._processor.decode(tokens) if tokens else ""
        if self._spells_bytes:
            return b"".join(_BYTE_OF_LETTER.get(x) or x.encode() for x in text).decode(errors="replace")
        return text


class Tokenizer:
    """`start` is what it would put before any text, and `ends` are the tokens that may end one."""

    def __init__(self, name: str, data: bytes, spells_bytes: bool = False) -> None:
        self.name = name
        # A SentencePiece model starts with a line break too, and a length that may read as a brace.
        is_json = re.match(rb'(\xef\xbb\xbf)?\s*\{\s*["}]', data)
        self._library = _HuggingFace(name, data) if is_json else _SentencePiece(name, data, spells_bytes)
        self.start = self._library.start
        with _blamed(name):
            self.ends = self._library.ends + [
                x for x in map(self._library.find, _END_MARKERS) if x is not None
            ]

    def encode(self, text: str) -> list[int]:
        """It adds no token of its own."""
        with _blamed(self.name):
            return self._library.encode(text)

    def encode_after(self, marker: str | tuple[int, ...], text: str) -> list[int]:
        """The marker comes once, whether or not the text starts with it."""
        tokens, start = self.encode(text), self.tokens_of(marker)
        if tokens[: len(start)] == start:
            return tokens
        return start + self.encode(text.removeprefix(self.text_of(start)))

    def decode(self, tokens: Sequence[int]) -> str:
        """Special tokens give no text, nor do those with which a model pads its vocabulary."""
        with _blamed(self.name):
            return self._library.decode([x for x in tokens if self._library.piece(x) is not None])

    def tokens_of(self, marker: str | tuple[int, ...]) -> list[int]:
        if not isinstance(marker, str):
            return list(marker)
        with _blamed(self.name):
            token = self._library.find(marker) if marker else None
        return self.encode(marker) if token is None else [token]

    def text_of(self, marker: str | Sequence[int]) -> str:
        if isinstance(marker, str):
            return marker
        with _blamed(self.name):
            return "".join(self._library.piece(token) or "" for token in marker if token >= 0)
