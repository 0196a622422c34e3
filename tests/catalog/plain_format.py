"""Format 1 of the snapshot, in plain Python, from docs/catalogs.md alone. Never change it to fit the code."""

import json
import re
import struct
import zlib

WORD = 2**64 - 1


def siphash128(message, key=bytes(16), rounds=(1, 3)):
    """SipHash-c-d with 128-bit output (Aumasson and Bernstein 2012), as two words."""
    k0, k1 = struct.unpack("<QQ", key)
    initial = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    v = [initial[0] ^ k0, initial[1] ^ k1 ^ 0xEE, initial[2] ^ k0, initial[3] ^ k1]

    def mix(a, b, by):
        v[a] = (v[a] + v[b]) & WORD
        v[b] = rotated(v[b], by) ^ v[a]

    def run(count):
        for _ in range(count):
            mix(0, 1, 13)
            v[0] = rotated(v[0], 32)
            mix(2, 3, 16)
            mix(0, 3, 21)
            mix(2, 1, 17)
            v[2] = rotated(v[2], 32)
        return v[0] ^ v[1] ^ v[2] ^ v[3]

    padded = message + bytes(7 - len(message) % 8) + bytes([len(message) % 256])
    for (block,) in struct.iter_unpack("<Q", padded):
        v[3] ^= block
        run(rounds[0])
        v[0] ^= block
    v[2] ^= 0xEE
    first = run(rounds[1])
    v[1] ^= 0xDD
    return first, run(rounds[1])


def rotated(word, by):
    return (word << by | word >> (64 - by)) & WORD


def key_of(text):
    """(low, high), unsigned."""
    utf8 = text.encode()
    if re.fullmatch("0|-?[1-9][0-9]*", text) and -(2**63) <= int(text) < 2**63:
        return int(text) & WORD, 0
    if len(utf8) <= 15:
        return struct.unpack("<QQ", utf8.ljust(15, b"\0") + bytes([len(utf8) + 1]))
    low, high = siphash128(utf8)
    return low, high | 0xFF << 56


def home_of(key, seed, slots):
    word = (key[0] ^ seed) * 0x9E3779B97F4A7C15 & WORD
    word = (word ^ word >> 32 ^ key[1]) * 0xD6E8FEB86659FD93 & WORD
    word = (word ^ word >> 32) * 0xD6E8FEB86659FD93 & WORD
    return (word >> 32) * slots >> 32


def index_of(ids, seed, slots):
    table = [(0, 0, 0)] * slots
    for row, key in enumerate(map(key_of, ids)):
        slot = home_of(key, seed, slots)
        while table[slot][2]:
            slot = (slot + 1) % slots
        table[slot] = (*key, row + 1)
    return b"".join(struct.pack("<3Q", *slot) for slot in table)


def attribute_sections(number, rows):
    """From each row's list of texts."""
    values = [value for row in rows for value in row]
    texts = [value.encode() if key_of(value)[1] >> 56 == 0xFF else b"" for value in values]
    sections = {
        "keys": b"".join(struct.pack("<QQ", *key_of(value)) for value in values),
        "text_offsets": offsets_of(texts),
        "text": b"".join(texts),
    }
    if any(len(row) != 1 for row in rows):
        sections["offsets"] = offsets_of(rows)
    return {f"attributes.{number}.{name}": section for name, section in sections.items()}


def offsets_of(parts):
    return b"".join(struct.pack("<q", sum(map(len, parts[:end]))) for end in range(len(parts) + 1))


def snapshot_of(manifest, sections):
    body, places = b"", {}
    for name, section in sections.items():
        body += bytes(-(32 + len(body)) % 64)
        places[name] = [32 + len(body), len(section)]
        body += section
    return sealed(body, {"checksum": zlib.crc32(body), "sections": places, **manifest})


def sealed(body, manifest):
    encoded = json.dumps(manifest).encode()
    return (
        b"SLATECAT"
        + struct.pack("<IIQQ", 1, zlib.crc32(encoded), 32 + len(body), len(encoded))
        + body
        + encoded
    )


def unsealed(snapshot):
    """What lies between the preamble and the manifest, and the manifest."""
    (offset,) = struct.unpack_from("<Q", snapshot, 16)
    return snapshot[32:offset], json.loads(snapshot[offset:])
