"""Runs classifiers: the target protocol, preprocessing and the back ends."""
