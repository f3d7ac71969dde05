"""A2A agent cards, fetched once across the fleet."""

import asyncio
from dataclasses import dataclass
from typing import Any, TypedDict

from resolvent import Broker, Duration, Resolution, current_attempt
from resolvent.agents import _cards_http as http
from resolvent.agents._cards_model import AgentCard, AgentCardError
from resolvent.agents._credentials import Credentials, Secrets, checked_credentials, look_up

MOMENT = 0.001  # a ttl that stores a card, for its ETag, but lets nobody use it unasked


class AgentCards:
    """Fetches cards, and stores each for as long as its Cache-Control says, or else for `ttl`.

    For `stale_if_error` after that, the card is kept for revalidation, and served if its agent fails.
    """

    def __init__(
        self,
        broker: Broker,
        *,
        credentials: Credentials | None = None,
        ttl: Duration | None = 300,
        stale_if_error: Duration = 86400,
        timeout: Duration | None = 10,
        queue: str | None = None,
        name: str = "agent-cards",
    ) -> None:
        self._fetch = broker.resolver(
            name=name,
            ttl=None if ttl is None else ttl or MOMENT,
            stale_if_error=stale_if_error,
            timeout=timeout,
            queue=queue,
            idempotent=True,
        )(_Fetch(checked_credentials(credentials)))

    def get(self, base_url: str, *, principal: str | None = None, wait: Duration | None = None) -> AgentCard:
        """The card of the agent at `base_url`, as it is served to `principal`."""
        resolution = self._at(base_url, principal)
        answer = resolution.get(wait=wait)
        if answer["withdraws"]:
            resolution.invalidate()
        return _card(answer, resolution.key)

    async def aget(self, base_url: str, *, principal: str | None = None, wait: Duration | None = None) -> AgentCard:
        resolution = self._at(base_url, principal)
        answer = await resolution.aget(wait=wait)
        if answer["withdraws"]:
            await resolution.ainvalidate()
        return _card(answer, resolution.key)

    def invalidate(self, base_url: str, *, principal: str | None = None) -> None:
        """Forget the card, and all that resolvers have computed from it."""
        self._at(base_url, principal).invalidate()

    async def ainvalidate(self, base_url: str, *, principal: str | None = None) -> None:
        await self._at(base_url, principal).ainvalidate()

    def _at(self, base_url: str, principal: str | None) -> Resolution["_Answer"]:
        if not isinstance(principal, str | None):
            raise TypeError(f"principal must be a str or None, not {type(principal).__name__}")
        return self._fetch.at(http.checked_base_url(base_url), principal)


class _Answer(TypedDict):
    """The broker answers a failure with the last good card, so one that must reach the caller travels as a value."""

    reply: http.Reply | None
    failure: str
    withdraws: bool  # an earlier card is stored, and must not be served again


def _card(answer: _Answer, key: str) -> AgentCard:
    if answer["reply"] is None:
        raise AgentCardError(answer["failure"], key=key)
    return AgentCard(answer["reply"]["raw"])


@dataclass(frozen=True)
class _Fetch:
    """The resolver. It compares by value, so that a broker takes `AgentCards(broker)` any number of times."""

    credentials: Any

    async def __call__(self, base_url: str, principal: str | None) -> _Answer:
        attempt = current_attempt()
        previous: http.Reply | None = (attempt.previous or {}).get("reply")
        strict = previous is not None and bool(http.directives(previous).keys() & {"no-cache", "must-revalidate"})
        secrets = Secrets(await look_up(self.credentials, principal, base_url))
        try:
            # At the deadline the broker would serve the old card, so where that is forbidden, fail just before.
            async with asyncio.timeout(attempt.remaining * 0.9 if strict and attempt.remaining else None):
                reply = await http.fetch(base_url, secrets, previous)
        except http.NoCard as error:
            cause, final = str(error), error.final
        except Exception as error:
            cause, final = secrets.explain(error), False
        else:
            stores = "no-store" not in http.directives(reply)
            if not stores:
                attempt.set_ttl(0)
            elif (fresh := http.freshness(reply)) is not None:
                attempt.set_ttl(fresh or MOMENT)
            return _Answer(reply=reply, failure="", withdraws=bool(previous) and not stores)

        failure = f"Cannot get the card of the agent at {base_url}: {cause}. Check the URL, credentials and agent."
        if not (previous and (final or strict)):
            raise AgentCardError(failure, key=attempt.key, attempt_id=attempt.id)
        attempt.set_ttl(0)
        return _Answer(reply=None, failure=failure, withdraws=final)
