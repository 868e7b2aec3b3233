"""Key files and the derivation from key to noise are stored formats: these vectors must never change."""

import errno
import hashlib
import hmac
import math
import os
import struct

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from pyproj import Geod

import geodp
from geodp.noise import keys, pseudonyms

SECRET = bytes(range(32))
KEY = geodp.Key(SECRET)
KEY_FILE = f"geodp-key-1:{SECRET.hex()}:630dcd29\n"
PLACES = {"lat": [39.9042, -33.8568, 90.0], "lon": [116.4074, 151.2153, 0.0], "user": ["007", "ada", None]}


def test_a_version_1_key_file_opens(tmp_path):
    KEY.save(tmp_path / "new")
    assert (tmp_path / "new").read_text() == KEY_FILE
    assert geodp.Key.load(tmp_path / "new") == KEY != geodp.Key.generate()
    assert SECRET.hex() not in repr(KEY)


@pytest.mark.parametrize(
    ("options", "limit", "expected"),
    [
        ({"policy": "sticky"}, None, [[39.90559, 116.40955], [-33.85399, 151.21654], [89.99728, 150.97079]]),
        ({"policy": "sticky", "decimals": 4}, 800, [[39.9033, 116.4051], [-33.8569, 151.2109], [89.9985, 55.169]]),
        ({"policy": "independent"}, None, [[39.90803, 116.40319], [-33.85786, 151.21502], [89.99821, 51.65794]]),
        ({"policy": "independent"}, 800, [[39.90219, 116.41003], [-33.85847, 151.21522], [89.99925, -46.74477]]),
    ],
)
def test_pinned_reports(options, limit, expected):
    fuzzed = geodp.fuzz(**PLACES, privacy=geodp.Privacy.from_radius(500, limit=limit), key=KEY, **options)
    assert np.column_stack([fuzzed.lat, fuzzed.lon]).tolist() == expected


def test_pinned_pseudonyms():
    assert pseudonyms.pseudonyms(KEY, [pseudonyms.canonical_id(value) for value in (7, "ada", None)]) == [
        "u5978e42b050cecda4323",
        "u0947bee7aeb87d93d821",
        "",
    ]


def test_the_documented_derivation_gives_the_same_report():
    """docs/guarantee.md, followed with none of geodp's code."""

    def derive(*labels):
        parts = [label.encode() for label in ("geodp 1", *labels)]
        return hmac.digest(SECRET, b"".join(struct.pack(">I", len(part)) + part for part in parts), "sha256")

    tag = struct.unpack("<qq", hashlib.blake2b(b"7", key=derive("user tag"), digest_size=16).digest())
    request = struct.pack("<qq", tag[0] ^ (399042000 * 2**32 + 1164074000), tag[1] ^ 0)
    secret = derive("noise", "independent", "1.00000000e-02", "inf", "0.00000000e+00", "inf", "array")
    a, b = struct.unpack("<qq", Cipher(algorithms.AES(secret), modes.ECB()).encryptor().update(request))
    u, v = (((word >> 21) + 2**42 + 0.5) / 2**43 for word in (a, b))
    turn = ((a % 2**21) * 2**21 + b % 2**21 + 0.5) / 2**42
    lon, lat, _ = Geod(ellps="WGS84").fwd(116.4074, 39.9042, 360 * turn, -math.log(u * v) * (1 + 1e-8) / 0.01)

    fuzzed = geodp.fuzz(lat=39.9042, lon=116.4074, privacy=geodp.Privacy(0.01), policy="independent", user=7, key=KEY)
    assert (fuzzed.lat, fuzzed.lon) == (round(lat, 5), round(lon, 5))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "damaged"),
        ("hunter2", "damaged"),
        (KEY_FILE[:50], "damaged"),
        (KEY_FILE.replace("0a0b", "0a0c"), "damaged"),
        (KEY_FILE.replace("key-1", "key-2"), "newer geodp"),
    ],
)
def test_a_damaged_key_is_an_error(tmp_path, text, words):
    (tmp_path / "key").write_text(text)
    with pytest.raises(geodp.DataError, match=words):
        geodp.Key.load(tmp_path / "key")


@pytest.mark.skipif(os.name != "posix", reason="file modes are POSIX")
def test_the_key_command_writes_for_the_owner_alone_and_never_overwrites(cli, tmp_path):
    path = tmp_path / "key"
    assert cli("key", path).exit_code == 0
    key = geodp.Key.load(path)
    assert path.stat().st_mode & 0o777 == 0o600
    assert cli("key", path).exit_code == 2 and geodp.Key.load(path) == key and list(tmp_path.iterdir()) == [path]
    path.chmod(0o644)
    with pytest.warns(geodp.PrivacyWarning, match="others can read"):
        geodp.Key.load(path)


@pytest.mark.parametrize("seed", [42, "password", b"short"])
def test_there_are_no_seeds(seed):
    with pytest.raises(geodp.UsageError, match="never a seed"):
        geodp.Key(seed)


def test_random_integers_are_uniform():
    """7 standard errors: a false-alarm rate of 1e-11. Taking two bits modulo 3 would give a half to 0."""
    assert np.bincount(keys.random_integers(3, 90_000)) == pytest.approx([30_000] * 3, abs=990)


def test_canonical_ids_keep_different_users_apart():
    different = [7, -7, 70, 7.5, "7e0", "a7", "a07", 0, 2**63 + 1, 2**63 + 2, "", "nan"]
    assert len({pseudonyms.canonical_id(value) for value in different}) == len(different)
    assert {pseudonyms.canonical_id(value) for value in (None, math.nan, "", " ")} == {""}


@pytest.mark.parametrize("code", [errno.ENOTSUP, errno.EINVAL, errno.EPERM])
def test_a_key_is_saved_once_on_a_disk_without_hard_links(tmp_path, monkeypatch, code):
    def refuse(*paths):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "link", refuse)
    geodp.Key.generate().save(tmp_path / "a.key")
    saved = (tmp_path / "a.key").read_text()
    with pytest.raises(geodp.UsageError, match="never overwritten"):
        geodp.Key.generate().save(tmp_path / "a.key")
    geodp.Key.load(tmp_path / "a.key")
    assert [path.read_text() for path in tmp_path.iterdir()] == [saved]
