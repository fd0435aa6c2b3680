"""The work of `cogo gate`."""
