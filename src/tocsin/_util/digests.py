"""Short names for texts that only need to be recognised."""

from hashlib import blake2b


def digest(text: str | None, size: int = 8) -> str:
    """`size` is in bytes. Stores hold the results, so this must never change."""
    return blake2b((text or "").encode(), digest_size=size).hexdigest()
