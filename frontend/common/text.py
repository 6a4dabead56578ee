"""Formats names, counts, gaps and times for a terminal, a table or a picture."""


def printable(text: str) -> str:
    """Put `text` on one line, with control characters as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_gap(gap: float) -> str:
    """Write a gap in percent. One that is not zero never reads as zero."""
    return "0%" if gap == 0 else "+<0.01%" if gap < 0.0001 else f"{gap:+.2%}"


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
