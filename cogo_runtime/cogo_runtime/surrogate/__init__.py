"""The model that attacks differentiate through, prepared for speed."""
