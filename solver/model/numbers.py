"""Parses whole numbers as people and spreadsheets write them, and refuses what could mean two values."""

import re
from decimal import Decimal
from fractions import Fraction

_INTEGER = re.compile(r"[+-]?(\d{1,30}(_\d{3}){0,9}|0[xX][0-9a-fA-F_]{0,30}[0-9a-fA-F])")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.'\N{RIGHT SINGLE QUOTATION MARK}\s]\d{3})+([,.]\d+)?")
_DECIMAL = re.compile(r"[+-]?(\d{1,30}([.,]\d{0,30})?|[.,]\d{1,30})([eE][+-]?\d{1,3})?")
_WITH_UNIT = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)\s*(?:([KMGT])(i?B?)|B)", re.IGNORECASE)


def parse_integer(text: str) -> int:
    """Read `4096`, `4096.0` or `0x1000`. The `ValueError` completes the sentence "The size '4,096' ..."."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if _INTEGER.fullmatch(text):
        number = int(text.replace("_", ""), 16 if "x" in text.lower() else 10)
    elif _GROUPED.fullmatch(text):
        raise ValueError(
            "is ambiguous: the separator may mark thousands or a fraction. Write a whole number without it."
        )
    elif _DECIMAL.fullmatch(text):
        number = _whole_part(Decimal(text.replace(",", ".")))
    elif not text:
        raise ValueError("is blank. Give a whole number.")
    else:
        raise ValueError("is not a whole number of up to 64 bits. Write one such as 4096 or 0x1000.")
    return _within_64_bits(number)


def parse_size(text: str) -> int:
    """Read a number of bytes, as `parse_integer` does or with a unit: `64B`, `4KiB`, `1.5 MiB`."""
    match = _WITH_UNIT.fullmatch(text.strip())
    if match is None:
        return parse_integer(text)
    number, prefix, unit = (part.upper() for part in match.groups(""))
    if prefix and "I" not in unit:
        raise ValueError(
            f"is ambiguous: {prefix}{unit} may count in 1000s or 1024s. Write {number}{prefix}iB, or bytes."
        )
    size: Fraction = Fraction(number) * 1024 ** ["", *"KMGT"].index(prefix)
    if size.denominator != 1:
        raise ValueError("is not a whole number of bytes. Give it in a smaller unit.")
    return _within_64_bits(int(size))


def _within_64_bits(number: int) -> int:
    if not -(2**63) <= number < 2**63:
        raise ValueError("does not fit in 64 bits. Check its unit.")
    return number


def _whole_part(number: Decimal) -> int:
    if number != int(number):
        raise ValueError("is fractional. Give a whole number.")
    if int(number.as_tuple().exponent) > 0:
        raise ValueError(
            "has an exponent, and may have been rounded by a spreadsheet. Write out every digit."
        )
    return int(number)
