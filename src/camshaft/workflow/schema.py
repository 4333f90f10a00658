"""A spec's JSON Schema, with which an editor completes and checks keys."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from camshaft.workflow.section import Section

_PLACEHOLDERS = [{"type": "null"}, {"type": "string", "pattern": r"^(\?\?\?|[\d.]+/[\d.]+)?$|\$\{"}]
"""What any key may hold: nothing, `???`, a reference, or a fraction such as `1/255`."""


class _AsWritten(GenerateJsonSchema):
    """Describes what people may write, which is more than the types that it is read into."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described, section = super().model_schema(schema), schema["cls"]
        if not issubclass(section, Section):
            return described
        keys: dict[str, Any] = {
            key: {"description": "Accepted, and not read."} for key in section.unused_keys()
        }
        for name, field in described["properties"].items():
            default = {"default": field["default"]} if "default" in field else {}
            keys[name] = {"anyOf": [field, *_PLACEHOLDERS], **default}
        return {"type": "object", "properties": keys, "additionalProperties": section.shared_with_training}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """Such validators take a choice in either case of letters, or one item for a list."""
        described = super().function_before_schema(schema)
        if choices := described.get("enum"):
            return described | {"enum": list(dict.fromkeys([*choices, *(str(c).upper() for c in choices)]))}
        if item := described.get("items") or next(iter(described.get("prefixItems", ())), None):
            return {"anyOf": [described, item]}
        return described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema(spec: type[Section]) -> dict[str, Any]:
    return {"$schema": _AsWritten.schema_dialect, **spec.model_json_schema(schema_generator=_AsWritten)}
