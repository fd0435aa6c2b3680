"""Keeps users' names plain text in the files that we write."""


def spreadsheet_text(text: str, guard: str = "'") -> str:
    """Keeps a spreadsheet from reading a name as a formula."""
    return guard + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
