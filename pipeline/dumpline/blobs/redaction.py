"""URLs as they may appear in messages, logs and the store."""

import re

_SECRET_OPTION = re.compile(r"[?&]\w*(?:password|username)=", re.IGNORECASE)
_NAMING_OPTION = re.compile(r"[?&]((?:db|prefix)=[\w.:-]+)(?=&|$)")


def redact(url: str) -> str:
    """Drops the user, the password and every option but those that say which store is meant.

    No URL parser is used, because a password with an unescaped `/`, `?` or `#` would be taken for the host or path.
    """
    scheme, separator, rest = url.partition("://")
    if not separator:
        return "...@" + url.rpartition("@")[2] if ":" in url.rpartition("@")[0] else _SECRET_OPTION.split(url)[0]
    place = _SECRET_OPTION.split(rest)[0]
    if scheme == "s3" and not re.match(r"[^/]*[:@]", place):
        return f"s3://{place}"  # an @ further on is part of a key
    place = re.split(r"[?#]", place.rpartition("@")[2])[0]
    options = "&".join(_NAMING_OPTION.findall(rest))
    return f"{scheme}://{place}?{options}" if options else f"{scheme}://{place}"
