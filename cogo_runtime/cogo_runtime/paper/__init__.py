"""The COGO paper's experiments: its models, its tables and the figures that it published."""
