"""The [collector] table of the daemon's configuration."""

from typing import Annotated

from msgspec import Meta, Struct

from broker_daemon.classad import ClassAdError, parse

MAX_LIFETIME_S = 2**31

Positive = Annotated[int, Meta(ge=1, le=MAX_LIFETIME_S)]


class CollectorSettings(Struct, frozen=True, forbid_unknown_fields=True):
    lifetime_s: Positive = 900  # of an ad with no ClassAdLifetime
    max_ads: Positive = 250_000
    max_ads_per_publisher: Positive = 1000  # admins are exempt
    requirements: str | None = None  # a ClassAd expression that every incoming ad must satisfy
    request_overrides: dict[str, str] = {}  # by asset: the expression of a job's _condor_Request<Asset>

    def __post_init__(self) -> None:
        expressions = {f"request_overrides.{asset}": text for asset, text in self.request_overrides.items()}
        if self.requirements is not None:
            expressions["requirements"] = self.requirements
        for name, text in expressions.items():
            try:
                parse(text)
            except ClassAdError as error:
                raise ValueError(f"{name}: {error}") from None
