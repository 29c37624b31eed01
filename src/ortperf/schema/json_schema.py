"""Prints the JSON Schema of the result file. `make schema` saves it in the docs."""

import json
from typing import Any

import msgspec

from ortperf.schema.result_file import ResultFile


def result_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(ResultFile)}


if __name__ == "__main__":
    print(json.dumps(result_schema(), indent=1))
