"""The work of `cogo export` and `cogo compile`."""
