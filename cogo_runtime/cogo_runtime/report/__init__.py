"""Rates, tables and pictures, all derived from a stored run."""
