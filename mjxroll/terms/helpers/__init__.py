"""Code that several built-in terms share. This package defines no terms."""
