"""Reads what --mix is given: a field, and the share of each of its values."""

import json
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from rollsift.errors import UserError
from rollsift.settings.flags import check

_NO_VALUE = "null"
_ITEM = re.compile(
    r'\s*(?:(?P<quoted>"(?:[^"\\]|\\.)*")|(?P<bare>[^,]*?))\s*:(?P<share>[^,:]*)(?:,|\Z)'
)
_SHARE = re.compile(r"(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][-+]?\d\d?)?|\d{1,30}/[1-9]\d{0,29}")
_PLAIN = re.compile(r'[^\s,"]([^,]*[^\s,])?')


class Mix(NamedTuple):
    """A field, and the weights of its values. Without weights, all its values are equal."""

    field: str
    weights: dict[str | None, Fraction]  # None stands for the rows without a value


def parse_mix(text: str) -> Mix:
    field, has_shares, listed = (part.strip() for part in text.partition("="))
    check(field, f"--mix takes FIELD or FIELD=VALUE:SHARE,..., not {text!r}")
    weights: dict[str | None, Fraction] = {}
    while has_shares and (listed or not weights):
        if not (item := _ITEM.match(listed)):
            raise UserError(
                f"--mix takes VALUE:SHARE, not {listed.partition(',')[0]!r}. "
                'A value with a comma goes in double quotes, as in topic="law, tort":0.5'
            )
        value, share = _value(item), item["share"].strip()
        check(
            _SHARE.fullmatch(share) and Fraction(share),
            f"in --mix, the share of {spelled(value)} is a number above 0, not {share!r}",
        )
        check(value not in weights, f"--mix lists {spelled(value)} twice")
        weights[value], listed = Fraction(share), listed[item.end() :]
    return Mix(field, weights)


def mix_as_text(mix: Any) -> str:
    """Spells {FIELD: {VALUE: SHARE}} as the command line does."""
    if isinstance(mix, str):
        return mix
    check(
        isinstance(mix, Mapping) and [isinstance(v, Mapping) for v in mix.values()] == [True],
        "mix is a text such as 'data_source=a:0.7,b:0.3', or {'data_source': {'a': 0.7, 'b': 0.3}}",
    )
    ((field, shares),) = mix.items()
    return f"{field}=" + ",".join(f"{spelled(value)}:{share}" for value, share in shares.items())


def spelled(value: object) -> str:
    """Returns a value as --mix takes it."""
    if value is None:
        return _NO_VALUE
    text = str(value).lower() if isinstance(value, bool) else str(value)
    is_plain = _PLAIN.fullmatch(text) and text.isprintable() and text != _NO_VALUE
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def _value(item: re.Match[str]) -> str | None:
    if not item["quoted"]:
        check(item["bare"], f"--mix has a share without a value. {_NO_VALUE} names those with none")
        return None if item["bare"] == _NO_VALUE else item["bare"]
    try:
        return json.loads(item["quoted"], strict=False) or None
    except ValueError:
        raise UserError(f"in --mix, {item['quoted']} is not quoted as JSON quotes text") from None
