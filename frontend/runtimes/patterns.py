"""Finds the tensors that `keep`, `tie` and `external` name, with shell-style patterns, for any runtime."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NoReturn

from memplan.solver.model.errors import InvalidInput


def select(patterns: str | Iterable[str], names: Collection[str], option: str) -> list[str]:
    """Return the names that the patterns match. A pattern that is itself a name stands for that one alone."""
    selected = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not isinstance(pattern, str):
            raise InvalidInput(f"{option} is given {pattern!r}. Give a tensor's name or a pattern.")
        matches = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        selected += matches or _refuse(f"{option} {pattern!r} matches no tensor", pattern, names)
    return list(dict.fromkeys(selected))


def pair(ties: Mapping[str, str], outputs: Collection[str], inputs: Collection[str]) -> dict[str, str]:
    """Return the input of each tied output. Each `*` or `?` stands for the same text on both sides."""
    if not isinstance(ties, Mapping) or not all(isinstance(s, str) for tie in ties.items() for s in tie):
        raise InvalidInput(f"tie is {ties!r}. Give a dict from outputs to inputs, by name or pattern.")
    pairs: dict[str, str] = {}
    for left, right in ties.items():
        for output, source in _expand(left, right, outputs).items():
            if source not in inputs:
                _refuse(f"--tie puts {output!r} on {source!r}, which is no input", source, inputs)
            if pairs.get(output) != source and (output in pairs or source in pairs.values()):
                raise InvalidInput(f"--tie names {output!r} or {source!r} in two pairs. Keep one.")
            pairs[output] = source
    return pairs


def _expand(left: str, right: str, outputs: Collection[str]) -> dict[str, str]:
    if left in outputs:
        return {left: right}
    expression = "".join({"*": "(.*)", "?": "(.)"}.get(letter) or re.escape(letter) for letter in left)
    matches = [match for name in outputs if (match := re.fullmatch(expression, name, re.DOTALL))]
    if not matches:
        _refuse(f"--tie {left!r} matches no output", left, outputs)
    first, *rest = re.split(r"[*?]", right)
    if rest and len(rest) != len(matches[0].groups()):
        raise InvalidInput(f"--tie {left}={right} needs as many wildcards on the right as on the left.")
    return {
        match[0]: first + "".join(text + fixed for text, fixed in zip(match.groups(), rest, strict=False))
        for match in matches
    }


def _refuse(fault: str, wanted: str, names: Collection[str]) -> NoReturn:
    nearest = difflib.get_close_matches(wanted[:200], list(names), n=3, cutoff=0)
    raise InvalidInput(f"{fault}. The nearest names are: {', '.join(map(repr, nearest)) or 'none'}.")
