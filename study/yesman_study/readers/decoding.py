"""Decodes input files. A legacy encoding cannot be detected reliably, so it is a parameter or a logged assumption."""

import codecs
import io
import logging
import re
from contextlib import suppress

from yesman_engine.errors import InputError
from yesman_study.readers.source import FilePath

logger = logging.getLogger("yesman")

DEFAULT_LEGACY_ENCODING = "Windows-1252"
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1b]")

# The little-endian UTF-32 mark starts with the UTF-16 one, so it comes first.
_ENCODINGS_BY_BOM = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    codecs.BOM_UTF8: "UTF-8",
}
_ENCODING_HINT = "Save it as UTF-8, or name its encoding with --encoding (for example, --encoding cp1250)."
_WORD = re.compile(r'[^\s,;|"]{1,40}')
_EXAMPLE_WORD_COUNT = 3


def decode_text(content: bytes, source: FilePath, encoding: str | None = None) -> str:
    """Decode a file, and normalize its line endings to line feeds.

    Args:
        content: The file's bytes.
        source: The file's name, for warnings.
        encoding: The encoding of a file that has no byte-order mark and is not UTF-8. If None, Windows-1252 is
            assumed and a warning is logged.

    Returns:
        The text, without byte-order marks.

    Raises:
        InputError: `encoding` is unknown, or `content` is not text in one encoding.
    """
    if encoding is not None:
        _validate_encoding(encoding)
    unicode_encoding = _get_unicode_encoding(content)
    if unicode_encoding:
        text = _decode(content, unicode_encoding)
    elif encoding:
        text = _decode(content, encoding)
        # A multi-byte encoding such as GBK often forms valid UTF-8 by chance.
        if len(text) == len(content):
            _reject_mixed_encodings(content, whole_lines_only=True)
    else:
        _reject_mixed_encodings(content, whole_lines_only=False)
        text = _decode(content, DEFAULT_LEGACY_ENCODING)
    # Concatenated files keep a byte-order mark at each boundary.
    text = _normalize_line_endings(text.replace("\ufeff", ""))
    if control := CONTROL_CHARACTER.search(text):
        raise InputError(
            f"it is not plain text: line {_count_lines(text[: control.start()])} holds the control character "
            f"{control[0]!r}. {_ENCODING_HINT}"
        )
    if not (unicode_encoding or encoding or text.isascii()):
        logger.warning(
            "%s is not Unicode and was read as %s, which gives %s. "
            "If that is wrong, pass its encoding with --encoding (for example, --encoding cp1250).",
            source,
            DEFAULT_LEGACY_ENCODING,
            _format_affected_words(text),
        )
    return text


def _validate_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except (LookupError, ValueError) as error:
        raise InputError(f"encoding must name a text encoding such as cp1250, got {encoding!r}.") from error


def _get_unicode_encoding(content: bytes) -> str | None:
    """Return the encoding that `content` identifies by itself. ASCII identifies none: it may be 7-bit ISO-2022."""
    for bom, encoding in _ENCODINGS_BY_BOM.items():
        if content.startswith(bom):
            return encoding
    return "UTF-8" if _is_multibyte_utf8(content) else None


def _is_multibyte_utf8(content: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        return not content.decode().isascii()
    return False


def _decode(content: bytes, encoding: str) -> str:
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line_number = _count_lines(content[: error.start].decode(encoding, errors="replace"))
        raise InputError(
            f"it is not text in {encoding}: line {line_number} holds the byte "
            f"0x{error.object[error.start]:02X}. {_ENCODING_HINT}"
        ) from error


def _reject_mixed_encodings(content: bytes, *, whole_lines_only: bool) -> None:
    """Raise if `content` has both multi-byte UTF-8 and other bytes: either decoding would corrupt a part of it."""
    utf8_line_number = other_line_number = 0
    for line_number, line in enumerate(content.splitlines(), 1):
        if line.isascii():
            continue
        is_utf8 = _is_multibyte_utf8(line)
        if is_utf8 or not (whole_lines_only or line.decode(errors="ignore").isascii()):
            utf8_line_number = utf8_line_number or line_number
        if not is_utf8:
            other_line_number = other_line_number or line_number
        if utf8_line_number and other_line_number:
            hint = "" if whole_lines_only else " If all of it is in one other encoding, name that with --encoding."
            raise InputError(
                f"it mixes encodings: line {other_line_number} is not valid UTF-8, but line {utf8_line_number} holds "
                f"UTF-8 text. Retype the affected characters and save it as UTF-8.{hint}"
            )


def _format_affected_words(text: str) -> str:
    """List the words with the most non-ASCII letters; punctuation is the same in most Windows code pages."""
    words = dict.fromkeys(word for word in _WORD.findall(text) if not word.isascii())
    ranked = sorted(words, key=lambda word: -sum(char.isalnum() and not char.isascii() for char in word))
    return ", ".join(map(repr, ranked[:_EXAMPLE_WORD_COUNT])) or "non-ASCII spaces"


def _normalize_line_endings(text: str) -> str:
    return io.StringIO(text, newline=None).read()


def _count_lines(text: str) -> int:
    return _normalize_line_endings(text).count("\n") + 1
