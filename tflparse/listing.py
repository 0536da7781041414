"""Names the first of many things in a message."""

from collections.abc import Iterable


def listed(texts: Iterable[str], most: int = 10) -> str:
    """Such as "a, b and 3 more"."""
    texts = list(texts)
    return ", ".join(texts[:most]) + f" and {len(texts) - most:,} more" * (len(texts) > most)
