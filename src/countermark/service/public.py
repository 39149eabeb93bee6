"""The callers of a public service, who have no token and are told apart by their addresses."""

import hashlib
import ipaddress
import secrets

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import Scope

from countermark.service.middleware import TokenBucket
from countermark.service.tokens import Caller, nameless

# Addresses are cheap, so all of them together get only this many times the rate of one.
CALLERS_AT_FULL_RATE = 100


class PublicCallers:
    """Admits anyone as an ordinary caller, with `rate` texts a minute for each address.

    `proxies` is how many proxies stand in front, each of which adds to X-Forwarded-For.
    """

    def __init__(self, rate: int, proxies: int) -> None:
        self._caller, self._proxies = nameless("(public)", "ordinary", rate), proxies
        self.bucket = TokenBucket(rate * CALLERS_AT_FULL_RATE)
        self._salt = secrets.token_bytes(32)

    def __call__(self, scope: Scope) -> Caller | None:
        headers = Headers(scope=scope)
        # A wrong token is refused, or its owner would not learn that it was revoked.
        if "authorization" in headers:
            return None
        forwarded = ",".join(headers.getlist("x-forwarded-for")).split(",")
        # The caller can write any entries before those that the proxies added.
        hops = [*forwarded, scope["client"][0]][-self._proxies - 1 :]
        try:
            address = ipaddress.ip_address(hops[0].strip())
        except ValueError:
            raise HTTPException(400, "the proxy gave no address in X-Forwarded-For") from None
        if isinstance(address, ipaddress.IPv6Address):
            # One subscriber has a whole /64.
            network = address.ipv4_mapped.packed if address.ipv4_mapped else address.packed[:8]
        else:
            network = address.packed
        digest = hashlib.sha256(self._salt + network).hexdigest()
        return self._caller.model_copy(update={"sha256": digest})
