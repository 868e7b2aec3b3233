"""The only source of randomness.

Nothing here keeps a generator between calls: each call starts from the operating system's entropy or from a `Key`.
So there is no state for a fork, a thread or a pickle to copy.
"""

import hashlib
import hmac
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from geodp.atomic_write import PARTIAL
from geodp.errors import DataError, UsageError, shown_path, warn

Words = NDArray[np.int64]  # shape (n, 2): 128 bits to a row

_LOW_BITS = 2**21 - 1
_KEY_VERSION = 1
_KEY_LINE = re.compile(rb"geodp-key-(\d{1,9}):(\S*)")


class Key:
    """A secret of 256 bits, from which repeatable noise and pseudonyms are derived.

    Whoever has the key can take the noise off again: it is as secret as the data. Make one with `generate`, or
    from 32 bytes held in a secret store. There are no integer seeds, because a seed can be guessed.

    Parameters
    ----------
    secret : bytes
        Exactly 32, from a secure source of randomness.

    Examples
    --------
    >>> Key.generate()
    Key(<secret>)
    """

    __slots__ = ("_secret",)

    def __init__(self, secret: bytes) -> None:
        if not isinstance(secret, bytes) or len(secret) != 32:
            raise UsageError("a key is 32 random bytes, never a seed or a password. Use geodp.Key.generate().")
        self._secret = secret

    @classmethod
    def generate(cls) -> Self:
        """A new key from the operating system's entropy."""
        return cls(os.urandom(32))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a key file. A missing or damaged one is an error, since a new key would give second reports.

        Parameters
        ----------
        path : path
            A file that `save` or ``geodp key`` wrote.
        """
        try:
            with Path(path).open("rb") as file:
                match = _KEY_LINE.fullmatch(file.read(200).removeprefix(b"\xef\xbb\xbf").strip())
                mode = os.fstat(file.fileno()).st_mode
        except OSError as error:
            raise DataError(
                f"{shown_path(path)}: the key file cannot be read ({error.strerror}). "
                "Check the path; `geodp key FILE` makes one."
            ) from None
        if match and int(match[1]) > _KEY_VERSION:
            raise DataError(f"{shown_path(path)}: this key file is from a newer geodp. Upgrade geodp to use it.")
        digits = re.match(rb"[0-9a-f]{64}", match[2]) if match else None
        key = cls(bytes.fromhex(digits[0].decode())) if digits else None
        if not match or key is None or key._line().encode() != match[0]:
            raise DataError(
                f"{shown_path(path)}: this is not a geodp key file, or it is damaged. Restore it from a backup."
            )
        if os.name == "posix" and mode & 0o044:
            warn(f"others can read the key file {shown_path(path)}. Run chmod 600 on it.")
        return key

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the key, whole or not at all, to a new file that only its owner can read.

        Parameters
        ----------
        path : path
            It must not exist: a key is never overwritten.
        """
        path = Path(path)
        partial = path.with_name(PARTIAL + os.urandom(8).hex())
        try:
            self._write_new(partial)
            try:
                os.link(partial, path)  # unlike a rename, this fails if the name is taken
            except (OSError, NotImplementedError):  # a disk without links says so in many ways; any other fault recurs
                self._write_new(path)
        except FileExistsError:
            raise UsageError(
                f"{shown_path(path)} exists, and a key file is never overwritten. Choose another name."
            ) from None
        except FileNotFoundError:
            raise UsageError(f"the folder {shown_path(path.parent)} does not exist. Create it first.") from None
        finally:
            partial.unlink(missing_ok=True)

    def _write_new(self, path: Path) -> None:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="ascii") as file:
            file.write(self._line() + "\n")
            file.flush()
            os.fsync(file.fileno())

    def _line(self) -> str:
        return f"geodp-key-{_KEY_VERSION}:{self._secret.hex()}:{hashlib.sha256(self._secret).hexdigest()[:8]}"

    def _derive(self, *labels: str) -> bytes:
        """32 secret bytes for one purpose: HMAC-SHA-256 of the labels, each behind its length."""
        parts = (label.encode("utf-8", "surrogatepass") for label in ("geodp 1", *labels))
        return hmac.digest(self._secret, b"".join(len(part).to_bytes(4, "big") + part for part in parts), "sha256")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and hmac.compare_digest(self._secret, other._secret)

    def __hash__(self) -> int:
        return hash(self._derive("hash"))

    def __repr__(self) -> str:
        return "Key(<secret>)"


def check_key(key: object) -> Key:
    """The key that was given, or a fresh one for None."""
    if key is None:
        return Key.generate()
    if not isinstance(key, Key):
        raise UsageError("key must be a geodp.Key, never a seed or a path. Use geodp.Key.generate() or Key.load(path).")
    return key


def _encrypt(encryptor: Any, plain: NDArray[Any]) -> NDArray[np.uint8]:
    out = np.empty(plain.nbytes + 16, np.uint8)
    encryptor.update_into(plain.reshape(-1).view(np.uint8), out)
    return out[: plain.nbytes]


def keyed_function(secret: bytes) -> Callable[[Words], Words]:
    """A pseudorandom function of 128-bit rows (AES-256). Threads can share it."""
    cipher = Cipher(algorithms.AES(secret), modes.ECB())
    return lambda words: _encrypt(cipher.encryptor(), np.ascontiguousarray(words, "<i8")).view("<i8").reshape(-1, 2)


def random_bytes(n: int, rng: "np.random.Generator | None" = None) -> bytes:
    """Secure random bytes; with `rng`, simulated ones."""
    return _random_array(n, rng).tobytes()


def _random_array(n: int, rng: "np.random.Generator | None") -> NDArray[np.uint8]:
    if rng is not None:
        if not isinstance(rng, np.random.Generator):
            raise UsageError("rng must be a numpy Generator, and is for simulations only. For real data, pass a Key.")
        return np.frombuffer(rng.bytes(n), np.uint8)
    if n <= 4096:
        return np.frombuffer(os.urandom(n), np.uint8)
    # AES-CTR under a key that is used once is several times faster than the kernel's generator.
    encryptor = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16))).encryptor()
    return _encrypt(encryptor, np.zeros(n, np.uint8))


def random_words(n: int, rng: "np.random.Generator | None" = None) -> NDArray[np.int64]:
    """`n` words of 64 random bits."""
    return _random_array(8 * n, rng).view("<i8")


def random_uniform(n: int, rng: "np.random.Generator | None" = None) -> NDArray[np.float64]:
    """`n` uniform numbers in [0, 1)."""
    return (random_words(n, rng) & (2**53 - 1)) * 2.0**-53


def random_integers(high: int, n: int, rng: "np.random.Generator | None" = None) -> NDArray[np.int64]:
    """`n` exactly uniform integers in [0, high)."""
    mask = (1 << (high - 1).bit_length()) - 1
    values = random_words(n, rng) & mask
    while (again := np.flatnonzero(values >= high)).size:
        values[again] = random_words(again.size, rng) & mask
    return values


def uniforms(a: Any, b: Any) -> tuple[Any, Any, Any]:
    """Three independent uniforms in (0, 1), of 43, 43 and 42 bits, from two signed 64-bit words."""
    first, second = (a >> 21) + (2.0**42 + 0.5), (b >> 21) + (2.0**42 + 0.5)
    low = a & _LOW_BITS
    low <<= 21
    low |= b & _LOW_BITS
    third = low + 0.5
    first *= 2.0**-43
    second *= 2.0**-43
    third *= 2.0**-42
    return first, second, third


def simulation_rng(seed: int | None = None) -> "np.random.Generator":
    """A generator for bootstraps and synthetic data. Never for noise that protects anyone."""
    return np.random.default_rng(seed)
