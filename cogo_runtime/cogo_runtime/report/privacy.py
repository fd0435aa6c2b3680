"""Keeps the user's folders out of pages that are made to be published."""

import os
import re
from collections import Counter
from collections.abc import Callable

from cogo_runtime.run.manifest import Manifest

_ROOTED = r"(?:/|\\\\|(?:~|\.\.|[A-Za-z]:)[/\\])"
_HOMES = r"(?:[A-Za-z]:|(?:\.\./)*\.\.)?[/\\](?:(?:home|Users)[/\\][^/\\\s]+|root)"
_START, _END = r"(?<![\w./\\-])", r"(?![\w-]|[./\\]\w)"


def path_hider(manifest: Manifest) -> Callable[[str], str]:
    """Gives a function that cuts the run's paths in a text down to their last parts."""
    data = manifest.data
    replacements = [name for record in manifest.presets for name in record.replaced.values()]
    names = [*manifest.surrogates, *manifest.targets, *replacements]
    names += filter(None, (data.folder, data.label_file, data.goals))
    # An ensemble's name joins its members' with a plus.
    members = {member for name in names for member in re.split(rf"\+(?={_ROOTED})", name)}
    paths = sorted(member for member in members if re.match(_ROOTED, member))
    short = _short_names(paths, members)
    longest_first = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    known = re.compile(f"{_START}(?:{longest_first}){_END}" if paths else "(?!)")
    return lambda text: _without_home(known.sub(lambda match: short[match[0]], text))


def _without_home(text: str) -> str:
    own = os.path.expanduser("~")  # noqa: PTH111  (pathlib fails where there is no home)
    homes = _HOMES if own == "/" else f"{re.escape(own)}|{_HOMES}"
    return re.sub(rf"{_START}(?:{homes})(?![\w-])", "~", text)


def _short_names(paths: list[str], taken: set[str]) -> dict[str, str]:
    """Two models must not come to share a name, so a clash keeps a folder, or gets a number."""
    parts = {path: re.split(r"[/\\]+", _without_home(path).rstrip("/\\")) for path in paths}
    uses = Counter([*taken, *(each[-1] for each in parts.values())])
    short = {p: "/".join(each[-1 if uses[each[-1]] == 1 else -2 :]) for p, each in parts.items()}
    uses = Counter([*taken.difference(paths), *short.values()])
    return {
        path: name if uses[name] == 1 else f"{name} ({number})"
        for number, (path, name) in enumerate(short.items(), 1)
    }
