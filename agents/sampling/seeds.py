"""Seeds that depend only on what they are for, not on the order in which things happen."""

import hashlib


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed for a path such as (run, iteration, episode, turn), the same in any process."""
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest()) >> 1
