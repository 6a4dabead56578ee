"""What the columns of a CSV file mean, from their headings."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from memplan.formats.csv.table import Table

# Headings are compared in lower case, without spaces, punctuation or a closing unit such as "(bytes)".
_FIELDS = {
    **dict.fromkeys(["id", "buffer", "bufferid"], "id"),
    **dict.fromkeys(["lower", "start", "begin"], "lower"),
    **dict.fromkeys(["upper", "stop", "end"], "upper"),
    **{field: field for field in ["size", "alignment", "hint", "gaps", "offset"]},
}
# These columns only label the buffers, so a second one is carried along like any other note.
_LABELS = {"name": "id", "group": "group", "stepname": "step_name"}
_UNIT = re.compile(r"(?i:([\W_]in[\W_])?bytes?|inbytes)\W*$|[(\[]B[)\]]\s*$")

# A heading that has one of these words, or nearly is one, states a rule: ignoring it would give a wrong plan.
_RULE_WORDS = {
    **dict.fromkeys(["align", "aligned", "alignment"], "alignment"),
    **dict.fromkeys(["offset", "offsets", "pin", "pins", "pinned", "addr", "address"], "offset"),
    **dict.fromkeys(["gap", "gaps"], "gaps"),
    **dict.fromkeys(["hint", "hints"], "hint"),
    **dict.fromkeys(["pool", "pools"], "pools"),
    **dict.fromkeys(["conflict", "conflicts"], "conflicts"),
    **dict.fromkeys(["readonly", "isconst", "isconstant"], "read_only"),
    "inplace": "in_place",
}
# These are common enough inside harmless headings, such as `weight_name`, to count only on their own.
_RULE_HEADINGS = {
    **_RULE_WORDS,
    **dict.fromkeys(["ro", "const", "constant"], "read_only"),
    **dict.fromkeys(["target", "targets"], "targets"),
    **dict.fromkeys(["view", "views", "viewof", "of", "alias", "aliasof"], "views"),
    **dict.fromkeys(["overlap", "overlaps", "lead"], "overlaps"),
    **{rule: rule for rule in ["weight", "capacity", "base", "reserved", "timeline"]},
    **dict.fromkeys(["poolname", "poolid", "mempool", "memorypool"], "pools"),
    "keep": "gaps",
}

_IF_MISSING = {
    "size": "Add it, with the sizes in bytes.",
    "offset": "Without one, the file is no plan. Give the file that planning it wrote.",
}


def count_fields(header: Sequence[str]) -> int:
    """How many of the format's fields these headings name."""
    return len({_FIELDS.get(key, "id") for key in map(_key, header) if key in _FIELDS or key == "name"})


def find_fields(table: Table, required: Sequence[str]) -> dict[str, int]:
    """The position of each field's column, under MiniMalloc's name for the field."""
    keys = [_key(heading) for heading in table.header]
    fields: dict[str, int] = {}
    for index, (key, heading) in enumerate(zip(keys, table.header, strict=True)):
        if key not in _FIELDS:
            _refuse_rule(table, heading)
        elif (first := fields.setdefault(_FIELDS[key], index)) != index:
            raise table.error(f"the columns {table.header[first]!r} and {heading!r} mean the same. Keep one.")
    for key, field in _LABELS.items():
        if key in keys:
            fields.setdefault(field, keys.index(key))
    for field in required:
        if field not in fields:
            remedy = _IF_MISSING.get(field, f"Add it: this needs the columns {', '.join(required)}.")
            raise table.error(f"the column {field!r} is missing from {list(table.header)}. {remedy}")
    return fields


def has_inclusive_heading(table: Table) -> bool:
    """In MiniMalloc's files, a column called `end` holds the last live step."""
    return "end" in map(_key, table.header)


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", _UNIT.sub("", heading)).lower()


def _refuse_rule(table: Table, heading: str) -> None:
    rule = _rule_named_by(heading)
    if rule is None:
        return
    remedy = f"Call it {rule!r}" if rule in _FIELDS else f"CSV has no column for {rule!r}: use a JSON problem"
    raise table.error(
        f"the column {heading!r} looks like a rule, but would be ignored. "
        f"{remedy}, or give it an unrelated name if it is only a note."
    )


def _rule_named_by(heading: str) -> str | None:
    key = _key(heading)
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", heading)]
    for word in [*words, *map(str.__add__, words, words[1:])]:
        if word in _RULE_WORDS:
            return _RULE_WORDS[word]
    if "align" in key:
        return "alignment"
    # A slip of the finger seldom changes the first letter, and `height` is no misspelt `weight`.
    alike = [word for word in _RULE_HEADINGS if word[0] == key[:1]]
    similar = get_close_matches(key, alike, 1, 0.82) or [w for w in alike if sorted(w) == sorted(key)]
    return _RULE_HEADINGS[similar[0]] if similar else None
