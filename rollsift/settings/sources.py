"""Named inputs, each of which is read in its own way, and which together make one set of rows."""

import contextlib
import difflib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from rollsift.errors import UserError
from rollsift.settings.curation import WhereSettings
from rollsift.settings.flags import check, flags_of
from rollsift.settings.read import ReadSettings, Source, is_paths

Sources = Mapping[str, Mapping[str, Any]]
KINDS = ("prompts", "rollouts")
_TEXTS = (
    *(name for name in flags_of(ReadSettings) if name.endswith("_field")),
    *("response_turns", "encoding", "prompt_template"),
)
_KEYS = (*KINDS, *_TEXTS, "set", "where")
_ALIASES = {flag.alias: name for name, flag in flags_of(ReadSettings).items() if flag.alias}


@dataclass(frozen=True, kw_only=True)
class SourceSettings(ReadSettings):
    """How one named source is read: by its own settings, and by those that all sources share."""

    name: str = ""
    where: tuple[str, ...] = ()
    own: frozenset[str] = frozenset()  # the flags that it has given itself
    own_sets: int = 0  # how many of `set`, which come first

    @classmethod
    def of(cls, settings: ReadSettings, **changes: Any) -> "SourceSettings":
        return cls(**{f.name: getattr(settings, f.name) for f in fields(settings)} | changes)


class NamedSource(NamedTuple):
    """One entry of `sources`."""

    name: str
    kind: str  # one of `KINDS`
    source: Source
    own: dict[str, Any]  # its settings, with `set` as pairs and `where` as a tuple

    def settings(self, shared: ReadSettings) -> SourceSettings:
        """Returns this source's settings.

        Its own flags replace the shared ones, and its own `set` comes before theirs.
        """
        sets = self.own.get("set", ())
        own = self.own | {"set": (*sets, *shared.assignments())}
        flags = frozenset(f"--{name}" for name in self.own)
        return SourceSettings.of(shared, **own, name=self.name, own=flags, own_sets=len(sets))


@contextlib.contextmanager
def naming(source: str) -> Iterator[None]:
    """Begins the message of any bad input with the name of its source, if it has one."""
    try:
        yield
    except UserError as error:
        if not source or str(error).startswith(prefix := f"source {source!r}: "):
            raise
        raise UserError(f"{prefix}{error}") from None


def named_sources(sources: Sources) -> list[NamedSource]:
    """Checks what a user gave as `sources`."""
    check(
        isinstance(sources, Mapping),
        "sources maps each name to its settings, such as gsm8k: {prompts: gsm8k.parquet}",
    )
    return [_named(name, given) for name, given in sources.items()]


def _named(name: Any, given: Any) -> NamedSource:
    check(isinstance(name, str) and name.strip(), f"a source's name is text, and not {name!r}")
    with naming(name):
        check(isinstance(given, Mapping), "it needs settings, such as {prompts: FILE}")
        own = {str(key).replace("-", "_"): v for key, v in given.items() if v is not None}
        own = {_ALIASES.get(key, key): value for key, value in own.items()}
        for key in sorted(own.keys() - _KEYS):
            near = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(key, _KEYS, 1))
            raise UserError(f"it has no setting {key}.{near} A source has: {', '.join(_KEYS)}")
        kinds = [kind for kind in KINDS if kind in own]
        check(len(kinds) == 1, "it needs either prompts or rollouts, which name its files")
        for key in own.keys() & _TEXTS:
            check(isinstance(own[key], str), f"{key} is text, and not {own[key]!r}. Quote it")
        source, where = own.pop(kinds[0]), own.pop("where", ())
        check(isinstance(where, str | list | tuple), "where is SQL, as text")
        if sets := ReadSettings(**own).assignments():
            own["set"] = sets
        own |= {"where": tuple(WhereSettings(where=where).where)} if where else {}
        return NamedSource(name, kinds[0], source, own)


def are_named(source: object) -> bool:
    """Returns whether this is `sources`, and not one source, such as a `datasets.DatasetDict`."""
    entries = source.values() if isinstance(source, Mapping) else ()
    return bool(entries) and all(isinstance(entry, Mapping) for entry in entries)


def as_text(source: object) -> str:
    """Returns a source as a manifest records it."""
    if not is_paths(source):
        return f"<{type(source).__name__}>"
    paths = [source] if isinstance(source, str | os.PathLike) else source
    return ",".join(os.fspath(path) for path in paths)


def recorded(sources: Sources) -> list[dict[str, Any]]:
    """Returns them as a manifest records them."""
    named = named_sources(sources)
    return [{"name": each.name, each.kind: as_text(each.source), **each.own} for each in named]
