"""Declare a setting once, as a field of a dataclass. The command line, workflows and Python calls follow from it.

A field whose type is itself a dataclass is a group. Its settings stand beside the others, under their own names.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from difflib import get_close_matches
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from hemseg.errors import HemsegError

Group = TypeVar("Group")


@dataclass(frozen=True)
class Setting:
    """What is known of one setting. `name`, `kind` and `default` come from its field."""

    help: str
    metavar: str | None = None
    #: Its name on the command line and in workflows, if that is not the field's.
    alias: str | None = None
    least: float | None = None
    most: float | None = None
    #: Whether the option may be given several times.
    repeated: bool = False
    python_only: bool = False
    name: str = ""
    kind: Any = None
    default: Any = None

    @property
    def types(self) -> tuple[Any, ...]:
        """The types that it takes, but for None and fixed words."""
        return tuple(each for each in self._members if each is not NoneType and get_origin(each) is not Literal)

    @property
    def words(self) -> tuple[str, ...]:
        """The fixed words that it takes, such as "auto"."""
        return tuple(word for each in self._members if get_origin(each) is Literal for word in get_args(each))

    @property
    def _members(self) -> tuple[Any, ...]:
        return get_args(self.kind) if get_origin(self.kind) in (Union, UnionType) else (self.kind,)

    def check(self, value: Any) -> None:
        """Refuse a value that is neither one of the words nor a number in range. Other types are not checked."""
        if not set(self.types) <= {int, float} or (
            isinstance(value, str | None) and value in (self.default, *self.words)
        ):
            return
        allowed = list(map(repr, self.words))
        if self.types:
            least = -sys.float_info.max if self.least is None else self.least
            whole = self.types == (int,)
            if isinstance(value, Integral if whole else Real) and least <= value <= (self.most or sys.float_info.max):  # type: ignore[operator]
                return
            limits = "" if self.least is None else f" from {least} " + (f"to {self.most}" if self.most else "up")
            allowed.insert(0, f"a {'whole ' * whole}number{limits}")
        raise HemsegError(f"{self.name} is {value!r}, but must be {' or '.join(allowed)}")


def setting(default: Any, help: str, metavar: str | None = None, **details: Any) -> Any:
    """A dataclass field that is a `Setting`."""
    return field(default=default, metadata={Setting: Setting(help, metavar, **details)})


def flag(name: str) -> str:
    """A setting's spelling on the command line."""
    return "--" + name.replace("_", "-")


def declared(group: type) -> dict[str, Setting]:
    """The settings of a dataclass and of its groups, by their names as options."""
    found: dict[str, Setting] = {}
    kinds = get_type_hints(group)
    for each in fields(group):
        if is_dataclass(kind := kinds[each.name]) and isinstance(kind, type):
            found |= declared(kind)
        elif about := each.metadata.get(Setting):
            found[about.alias or each.name] = replace(about, name=each.name, kind=kind, default=each.default)
    return found


def build(group: type[Group], options: Mapping[str, Any], **others: Any) -> Group:
    """The dataclass with these `options` set, each in its own group. `others` are its fields that are no settings."""
    known = declared(group)
    for name in options.keys() - known.keys():
        nearest = get_close_matches(name, known, n=1)
        hint = f"did you mean {nearest[0]!r}?" if nearest else f"the options are {', '.join(known)}"
        raise HemsegError(f"there is no option {name!r}; {hint}")
    remaining = dict(options)
    for name, kind in get_type_hints(group).items():
        if is_dataclass(kind) and isinstance(kind, type):
            others[name] = build(kind, {key: remaining.pop(key) for key in declared(kind) if key in remaining})
    return group(**others, **{known[name].name: value for name, value in remaining.items()})


def changed(values: Any) -> dict[str, Any]:
    """The settings of a dataclass and of its groups that are not at their defaults, by their names as options."""
    found = {}
    for each in fields(values):
        value = getattr(values, each.name)
        if about := each.metadata.get(Setting):
            if value is not each.default and (each.default is None or value != each.default):
                found[about.alias or each.name] = value
        elif is_dataclass(value):
            found |= changed(value)
    return found
