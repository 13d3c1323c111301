"""Dataclasses to JSON values and back, under explicit keys that no Python rename can change."""

import dataclasses
from collections.abc import Mapping
from typing import Any


def stored(key: str, **options: Any) -> Any:
    """Declares a dataclass field that files hold under `key`. `options` go to `field`."""
    return dataclasses.field(metadata={"key": key}, **options)


def _list_stored_fields(class_or_instance: Any) -> dict[str, str]:
    fields = dataclasses.fields(class_or_instance)
    return {field.name: field.metadata["key"] for field in fields if "key" in field.metadata}


def serialize(value: Any) -> Any:
    """Returns a dataclass's `stored` fields by key, also within lists and other dataclasses."""
    if dataclasses.is_dataclass(value):
        fields = _list_stored_fields(value).items()
        return {key: serialize(getattr(value, name)) for name, key in fields}
    return list(map(serialize, value)) if isinstance(value, list) else value


def deserialize[T](dataclass_type: type[T], content: Mapping[str, Any], **other_fields: Any) -> T:
    """Reverses `serialize` for one dataclass. A field whose key is absent takes its default."""
    fields = _list_stored_fields(dataclass_type).items()
    values = {name: content[key] for name, key in fields if key in content}
    return dataclass_type(**values, **other_fields)
