"""The work of `cogo bench`."""
