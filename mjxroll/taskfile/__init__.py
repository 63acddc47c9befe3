"""Task files: reading YAML, resolving `extends` and overrides, and building a `Task`."""
