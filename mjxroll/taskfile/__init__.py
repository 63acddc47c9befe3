"""Task files: reads YAML, resolves `extends` and overrides, and builds a `Task`."""
