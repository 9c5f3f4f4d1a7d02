"""The JSON Schema of a watchpoint file. `python -m dumpline.watchpoints.schema` prints it."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from dumpline.watchpoints.conditions import CONDITIONS
from dumpline.watchpoints.ignore import MAX_ENTRIES, Ignore
from dumpline.watchpoints.loading import WatchpointFile


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    """It guides editors. Rules between keys, such as that a threshold is needed, are checked only on loading."""
    models = list(dict.fromkeys(CONDITIONS.values()))
    references, definitions = models_json_schema([(each, "validation") for each in models], schema_generator=_Untitled)
    schema = WatchpointFile.model_json_schema(schema_generator=_Untitled)
    schema["properties"]["watchpoints"]["items"] = {"oneOf": list(references.values())}
    definitions["$defs"]["Ignore"] = Ignore.model_json_schema(schema_generator=_Untitled)
    entry = {"$ref": "#/$defs/Ignore"}
    entries = {"type": "array", "items": entry, "maxItems": MAX_ENTRIES}
    schema["properties"]["ignore"]["anyOf"] = [entries, entry, {"type": "null"}]
    return {"$schema": _Untitled.schema_dialect, **schema, **definitions}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
