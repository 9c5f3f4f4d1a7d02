"""Prints the OpenAPI document, with no store and no server."""

import json

from dumpline.server.app import bare_app

if __name__ == "__main__":
    print(json.dumps(bare_app().openapi(), indent=2))
