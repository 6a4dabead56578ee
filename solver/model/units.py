"""Formats byte counts for people to read."""

_UNITS = "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"


def binary_unit(count: int) -> tuple[int, str]:
    """Return the size and the name of the largest unit that `count` bytes fill."""
    power = min(max(0, int(count).bit_length() - 1) // 10, len(_UNITS) - 1)
    return 1024**power, _UNITS[power]


def short_bytes(count: int) -> str:
    """Format a rounded count, such as `1.5 MiB` or `96 B`."""
    size, name = binary_unit(count)
    return f"{count / size:.4g} {name}"


def format_bytes(count: int) -> str:
    """Format the exact count, then a rounded one where that helps: `1,572,864 bytes (1.5 MiB)`."""
    exact = f"{count:,} {'byte' if count == 1 else 'bytes'}"
    return exact if count < 1024 else f"{exact} ({short_bytes(count)})"
