"""What travels through the broker: documents, embeddings, tools, schemas and images."""

from resolvent.data._documents import Document, TextSegment, split
from resolvent.data._embedding import Embedding
from resolvent.data._image import Image
from resolvent.data._metadata import Metadata
from resolvent.data._schema import (
    JsonAnyOfSchema,
    JsonArraySchema,
    JsonBooleanSchema,
    JsonEnumSchema,
    JsonIntegerSchema,
    JsonNullSchema,
    JsonNumberSchema,
    JsonRawSchema,
    JsonReferenceSchema,
    JsonSchemaElement,
    JsonStringSchema,
)
from resolvent.data._schema_object import JsonObjectSchema, JsonObjectSchemaBuilder
from resolvent.data._structured import parse_reply, schema_for
from resolvent.data._tool_request import ToolExecutionRequest
from resolvent.data._tool_result import ToolExecutionResult
from resolvent.data._tool_specification import ToolSpecification
from resolvent.data._validation import SchemaValidationError, SchemaViolation, validate

__all__ = [
    "Document",
    "Embedding",
    "Image",
    "JsonAnyOfSchema",
    "JsonArraySchema",
    "JsonBooleanSchema",
    "JsonEnumSchema",
    "JsonIntegerSchema",
    "JsonNullSchema",
    "JsonNumberSchema",
    "JsonObjectSchema",
    "JsonObjectSchemaBuilder",
    "JsonRawSchema",
    "JsonReferenceSchema",
    "JsonSchemaElement",
    "JsonStringSchema",
    "Metadata",
    "SchemaValidationError",
    "SchemaViolation",
    "TextSegment",
    "ToolExecutionRequest",
    "ToolExecutionResult",
    "ToolSpecification",
    "parse_reply",
    "schema_for",
    "split",
    "validate",
]
