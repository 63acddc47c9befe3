"""What happens once, when an `Env` is built: tracing the terms, and warning of mistakes."""
