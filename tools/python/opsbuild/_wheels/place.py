"""Reads files from a folder of wheels, on this machine or on a web server."""

from __future__ import annotations

import base64
import contextlib
import os
import re
import shutil
from pathlib import Path
from typing import IO, TYPE_CHECKING, Iterator
from urllib.parse import quote, unquote, urlsplit

from opsbuild._wheels.folder import INDEX, Folder, Wheel, WheelsError, parse_index
from opsbuild._wheels.source_tree import file_hash

if TYPE_CHECKING:
    import ssl

_TIMEOUT_S = 15
_DO_WITHOUT = "To build without it, leave out --wheels and OPSBUILD_WHEELS"


def without_secrets(url: str) -> str:
    """A token may stand where the user's name does, or in the query."""
    return re.sub(r"[?#].*", "", re.sub(r"://.*@(?=[^@]*$)", "://", url, count=1), flags=re.DOTALL)


def _credentials(url: str) -> str:
    import netrc

    parts = urlsplit(url)
    if parts.username:
        return f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        if found := netrc.netrc(os.environ.get("NETRC")).authenticators(parts.hostname or ""):
            return f"{found[0]}:{found[2]}"
    return ""


def _trusted_authorities() -> ssl.SSLContext:
    import ssl

    context = ssl.create_default_context()
    for variable in filter(os.environ.get, ("PIP_CERT", "REQUESTS_CA_BUNDLE")):
        path = os.environ[variable]
        try:
            context.load_verify_locations(capath=path) if os.path.isdir(path) else context.load_verify_locations(path)
        except OSError as error:
            cause = f"{variable} names {path}, from which no certificate can be read: {error.strerror}"
            raise WheelsError(cause, "name a PEM file there, or unset it") from None
    return context


class Place:
    def __init__(self, text: str) -> None:
        self.is_remote = bool(re.match(r"https?://", text, re.IGNORECASE))
        if text.startswith("file://"):
            text = unquote(urlsplit(text).path)
        # With a / before an @, nothing tells the password from the server's name and the path.
        if "://" in text and (not self.is_remote or re.search("[?#]|://.*/.*@", text)):
            fix = (
                "name a folder, or a URL with http or https and no query; write # as %23, ? as %3F and / as %2F in a "
                "password, and @ as %40 in a path"
            )
            raise WheelsError("the place of the wheels is not a folder's URL", fix)
        self.text = text.rstrip("/") if self.is_remote else os.path.abspath(os.path.expanduser(text))
        self.shown = without_secrets(self.text) if self.is_remote else self.text
        self.url = self.text if self.is_remote else Path(self.text).as_uri()

    @contextlib.contextmanager
    def _download(self, file: str) -> Iterator[IO[bytes]]:
        import http.client
        import ssl
        import urllib.error
        import urllib.request

        try:
            request = urllib.request.Request(f"{self.shown}/{quote(file)}", headers={"Cache-Control": "no-cache"})
            if credentials := _credentials(self.text):
                request.add_unredirected_header(
                    "Authorization", f"Basic {base64.b64encode(credentials.encode()).decode()}"
                )
            context = _trusted_authorities() if self.text.lower().startswith("https") else None
            with urllib.request.urlopen(request, timeout=_TIMEOUT_S, context=context) as response:
                yield response
        except urllib.error.HTTPError as error:
            fix = "check that the URL is that of the folder which `opsbuild wheel -o` has filled"
            if error.code in (401, 403, 407):
                fix = "put the user and the password into the URL, or into ~/.netrc"
            cause = f"the server of the wheels answers {error.code} {error.reason} for {self.shown}/{file}"
            raise WheelsError(cause, f"{'try again later' if error.code >= 500 else fix}. {_DO_WITHOUT}") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            if isinstance(reason, ssl.SSLCertVerificationError):
                cause = (
                    f"the certificate of the server of the wheels, {self.shown}, is refused: {reason.verify_message}"
                )
                fix = "if its authority is a private one, name that one's PEM file in both SSL_CERT_FILE and PIP_CERT"
                raise WheelsError(cause, f"{fix}. {_DO_WITHOUT}") from None
            said = "the URL is not valid" if isinstance(error, (ValueError, http.client.InvalidURL)) else reason
            cause = f"the server of the wheels, {self.shown}, cannot be reached: {said}"
            raise WheelsError(cause, f"check the URL, and that the server is up. {_DO_WITHOUT}") from None

    def wheels(self) -> list[Wheel]:
        if self.is_remote:
            with self._download(INDEX) as response:
                return parse_index(response.read(), f"{self.shown}/{INDEX}")
        root = Path(self.text)
        if (root / INDEX).exists() or (root.is_dir() and not any(root.iterdir())):
            return Folder(root).indexed()
        fix = f"name {root.parent}" if (root.parent / INDEX).exists() else "name the folder of `opsbuild wheel -o`"
        cause = f"{root} has no {INDEX}" if root.is_dir() else f"the folder of the wheels, {root}, does not exist"
        raise WheelsError(cause, f"{fix}. {_DO_WITHOUT}")

    def fetch(self, wheel: Wheel, scratch: Path) -> Path:
        """Returns the wheel's file on this machine, once its hash has been checked."""
        file = Path(scratch, os.path.basename(wheel["file"])) if self.is_remote else Path(self.text, wheel["file"])
        if self.is_remote:
            with self._download(wheel["file"]) as response, file.open("wb") as copy:
                shutil.copyfileobj(response, copy)
        if file_hash(file) != wheel["sha256"]:
            raise WheelsError(
                f"{self.shown}/{wheel['file']} does not have the SHA-256 that the index gives for it",
                "it is damaged or has been changed; run `opsbuild wheel` again, which replaces it, and copy the result",
            )
        return file
