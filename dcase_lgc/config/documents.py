"""Reading YAML safely, and checking it against a schema with messages that name the key."""

import re
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from dcase_lgc.errors import UserError, suggest_key
from dcase_lgc.files import read_text

MOST_MEGABYTES = 1
DEEPEST_NESTING = 20
MOST_VALUES = 50_000


class _Loader(yaml.SafeLoader):
    """Reads scalars as people mean them: `1e-3` is a number, `no` and `007` are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen: dict[str, Any] = {}
        for key, value in node.value:
            # The official conf repeats a key with the same value, which is harmless.
            if seen.setdefault(str(key.value), value.value) != value.value:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            if key.value == "hooks" and isinstance(value, yaml.MappingNode):
                # A bare `cutmix:` asks for the hook. Read as null, it would silently remove it.
                no_options = yaml.MappingNode(value.tag, [])
                value.value = [(name, options if options.value != "" else no_options) for name, options in value.value]
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes whatever text `_Loader` would read as something else, and keeps lists of plain values on one line."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, not any(isinstance(item, dict) for item in data))


_Dumper.add_representer(list, _Dumper.represent_list)
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|None|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    for _kind in (_Loader, _Dumper):
        _kind.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def parse_yaml(text: str, source: str) -> Any:
    try:
        _check_size(text, source)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise UserError(f"{source}{line}: not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{source}: not valid YAML: {error}") from None


def _check_size(text: str, source: str) -> None:
    """Count values as if every alias were written out, so that a few lines can't stand for billions."""
    values = 0
    open_collections: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            anchored[event.anchor] = MOST_VALUES  # until it ends, an alias to it would be endless
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            anchored[anchor] = values - start
        values += anchored.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > DEEPEST_NESTING or values > MOST_VALUES:
            raise UserError(f"{source}: past the limit of {DEEPEST_NESTING} levels or {MOST_VALUES:,} values.")


def read_yaml(path: Path) -> dict[str, Any]:
    content = parse_yaml(read_text(path, MOST_MEGABYTES), str(path))
    if not isinstance(content, dict | None):
        raise UserError(f"{path}: expected lines of the form 'key: value', with a space after the colon.")
    return content or {}


def dump_yaml(content: Any) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def validate[Schema: BaseModel](
    schema: type[Schema], content: Any, describe: Callable[[list[str]], str], advice: Mapping[str, str] | None = None
) -> Schema:
    """Build `schema` from `content`. `describe` turns a key's path into the start of its message.

    `advice` says, by dotted key, what to write in place of a key that is known from elsewhere.
    """
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for fault in error.errors():
            path, valid_keys = _follow(schema, fault["loc"])
            if fault["type"] in ("extra_forbidden", "invalid_key"):
                path.append(str(fault["loc"][-1]))
                text = f"unknown key. {(advice or {}).get('.'.join(path)) or suggest_key(path[-1], valid_keys)}"
            elif fault["type"] == "missing":
                text = "a value is missing."
            elif fault["type"] == "value_error":
                text = f"{fault['msg'].removeprefix('Value error, ')}."
            elif fault["type"] in ("model_type", "dict_type"):
                text = f"expected indented keys below it, not {fault['input']!r:.60}."
            else:
                text = f"{fault['msg']} (given: {fault['input']!r:.60})."
            problems.setdefault(describe(path), text)
        raise UserError(*(f"{place}: {text}" for place, text in problems.items())) from None


def _follow(schema: type[BaseModel], location: tuple[int | str, ...]) -> tuple[list[str], list[str]]:
    """The known keys along a fault's location, and the keys that are valid where it ends."""
    path: list[str] = []
    fields = _fields_of(schema)
    is_mapping = False
    for step in location:
        if step in fields and not is_mapping:
            path.append(str(step))
            kind = fields[str(step)].annotation
            nested = [k for k in (kind, *get_args(kind)) if isinstance(k, type) and issubclass(k, BaseModel)]
            fields, is_mapping = _fields_of(nested[0]) if nested else {}, get_origin(kind) is dict
        elif is_mapping or (isinstance(step, int) and fields and path):
            path.append(str(step if is_mapping else int(step) + 1))
            is_mapping = False
    return path, list(fields)


def _fields_of(schema: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in schema.model_fields.items()}
