"""The `cogo` command."""
