"""The HTTP face. docs/http.md describes it."""
