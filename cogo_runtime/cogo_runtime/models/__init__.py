"""Turns what users call a model into something that runs."""
