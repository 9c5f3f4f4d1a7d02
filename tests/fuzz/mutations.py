"""Seeded damage to a file's bytes or name."""

import io
import re
import zipfile

NUMBERS = [b"0", b"-1", b"1", b"255", b"65536", b"2147483648", b"9" * 19, b"9" * 5000, b"1e999", b"nan", b"0.5", b""]
TOKENS = [b"null", b"[]", b"{}", b'""', b"true", b"[[1]]", b"-1", b"(" * 3000, b"[" * 3000, b"\xff", "层".encode()]


def _replace_match(chance, data, pattern, choices):
    if not (found := list(re.finditer(pattern, data))):
        return data
    match = chance.choice(found)
    return data[: match.start()] + chance.choice(choices) + data[match.end() :]


def _once(chance, data):
    # Headers lie at the start, so half the changes do.
    at = chance.randrange(min(len(data), chance.choice([160, len(data)])) + 1)
    span = chance.choice([1, 2, 8, 64, 1000])
    match chance.randrange(8):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + data[at + span :]
        case 2:
            return data[:at] + data[at : at + span] * chance.choice([2, 50]) + data[at + span :]
        case 3:
            return _replace_match(chance, data, rb"\d+", NUMBERS)
        case 4:
            return _replace_match(chance, data, rb'"[^"\n]*"|\[[^][]*\]|\{[^{}]*\}|\([^()]*\)', TOKENS)
        case 5:
            return data[:at] + chance.choice([b"\xff", b"\x7f", b"\0"]) * min(span, 8) + data[at + min(span, 8) :]
        case _:
            return data[:at] + bytes([chance.randrange(256)]) + data[at + 1 :]


def mutated(chance, data):
    for _ in range(chance.choice([1, 1, 1, 2, 5])):
        data = _once(chance, data)
    return data


def _within_archive(chance, data):
    """With a right checksum, so that the damage reaches what parses the member."""
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(stream, "w") as new:
        for at, name in enumerate(old.namelist()):
            new.writestr(name, old.read(name) if at else mutated(chance, old.read(name)))
    return stream.getvalue()


def damage(chance, path):
    data = path.read_bytes()
    path.unlink()
    if chance.random() < 0.2:
        name = mutated(chance, path.name.encode()).translate(None, b"/\0")[:250].strip(b".")
        if not (renamed := path.with_name(name.decode(errors="surrogateescape") or "x")).is_dir():
            path = renamed
    elif data.startswith(b"PK") and chance.random() < 0.7:
        data = _within_archive(chance, data)
    else:
        data = mutated(chance, data)
    path.unlink(missing_ok=True)  # it may be a link to the original
    path.write_bytes(data)
