"""Checks a server's URL, and finds the API key that is meant for it."""

import ipaddress
import os
import re
from dataclasses import dataclass, field

import httpx2

from guidegen.errors import InputError

OPENAI = "https://api.openai.com/v1"
_SHORTEST_SECRET = 12  # A shorter key, such as "ollama", may be a word of the URL.


@dataclass(frozen=True, slots=True)
class ServerAddress:
    """A server's base URLs, and its API key."""

    api: str
    """The URL to which `/models` and `/chat/completions` are appended."""
    root: str
    """`api` without its `/v1`, for a server's own routes."""
    key: str | None = field(repr=False)

    @property
    def may_use_proxy(self) -> bool:
        """Whether to obey the environment's proxy settings.

        They are ignored for a server on localhost, and wherever the proxy could read the key.
        """
        url = httpx2.URL(self.api)
        return not _is_this_machine(url.host) and (url.scheme == "https" or not self.key)

    def redacted(self, text: str) -> str:
        """Return a server's or a library's text with the key masked. Servers do echo a bad key."""
        if not self.key:
            return text
        # A placeholder such as "x" would otherwise be found in every other word.
        edge = r"\b" * (len(self.key) < 8 and self.key.isalnum())
        return re.sub(edge + "".join(map(_spellings, self.key)) + edge, "[key]", text)


def address_of(source: str, api_key: object) -> ServerAddress:
    """Return the address for a URL that the user gave, or raise InputError.

    No error message repeats the URL, which may hold a secret.
    """
    try:
        url = httpx2.URL(source.strip())
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.userinfo or url.query or url.fragment:
        raise InputError(
            "A server's URL cannot hold a user, a password, a query or a fragment. "
            "Pass its key as api_key=, or set GUIDEGEN_API_KEY."
        )
    if not url.host or not 0 <= (url.port or 0) < 2**16:
        raise InputError("The server's URL is not valid. One looks like http://localhost:8000/v1.")
    api = re.sub(r"(/chat)?/completions$", "", str(url).rstrip("/"))
    api += "" if httpx2.URL(api).path.strip("/") else "/v1"
    key = _key(api, api_key)
    if key and len(key) >= _SHORTEST_SECRET and key in source:
        raise InputError("The server's URL holds its key, which errors and logs would then show.")
    return ServerAddress(api, api.removesuffix("/v1"), key)


def _spellings(character: str) -> str:
    """Return a regex for a character as it is, and as JSON, Python, a URL or HTML escapes it."""
    if character.isalnum():
        return character
    code = f"{ord(character):02x}"
    return rf"(?i:%{code}|\\+u00{code}|&#?\w{{2,4}};|\\{{0,3}}{re.escape(character)})"


def _key(api: str, given: object) -> str | None:
    """Return the given key, or else the environment's.

    OPENAI_API_KEY is sent only to OpenAI, or to the server that OPENAI_BASE_URL names.
    """
    if given is None:
        is_openais = _origin(api) == _origin(os.environ.get("OPENAI_BASE_URL") or OPENAI)
        openais = os.environ.get("OPENAI_API_KEY") if is_openais else None
        given = os.environ.get("GUIDEGEN_API_KEY") or openais or ""
    if not isinstance(given, str) or not re.fullmatch("[!-~]*", given.strip()):
        raise InputError("The API key must be a string of ASCII characters, with no spaces in it.")
    return given.strip() or None


def _origin(source: str) -> tuple[str, str, int | None] | None:
    try:
        url = httpx2.URL(source)
    except httpx2.InvalidURL:
        return None
    return url.scheme, url.host, url.port


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified  # Servers print 0.0.0.0 as their URL.
