"""JSON Schema as a constraint."""

from guidegen.constraints.json_schema.language import JsonSchema
from guidegen.constraints.json_schema.schema.closed_objects import close_objects
from guidegen.constraints.json_schema.schema.fields import schema_fields
from guidegen.constraints.json_schema.schema.inputs import schema_document

__all__ = ["JsonSchema", "close_objects", "schema_document", "schema_fields"]
