"""Publishing and reading ads. An ad is a flat JSON object; an expression is the string "/Expr(...)/"."""

from typing import Annotated, Any, cast

from msgspec import Meta, Raw

from broker_daemon.model.errors import Code
from broker_daemon.protocol.envelope import HOSTS, USERS, Answer, Message, Operation

MAX_BATCH_ADS = 1000
MAX_AD_BYTES = 256 * 2**10
MAX_AD_ATTRIBUTES = 2000
MAX_NAME_LENGTH = 256  # of an attribute, a type or a part of a key
PRIVATE_AD = "PrivateAd"  # the attribute that carries an ad's private part, as a nested object

JsonAd = dict[str, Any]
# The ads of an array stay undecoded, so that a bad one spoils no other.
Ads = JsonAd | Annotated[list[Raw], Meta(max_length=MAX_BATCH_ADS)]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]


class Refusal(Answer):
    index: int  # in the array
    code: Code  # `busy` means that the ad was not looked at: send it again
    message: str


class Updated(Answer):
    inserted: int = 0
    replaced: int = 0
    late: int = 0  # ignored, because an update with this sequence number or a later one came first
    refused: list[Refusal] = []  # of an array; the refusal of a lone ad is an error


class Merged(Answer):
    found: bool  # a merge never inserts
    gap: bool = False  # updates were lost before this one, so send the whole ad
    late: bool = False


class Remove(Message):
    """A name wins over a constraint. Only admins remove the ads of others."""

    type: Name = "Machine"
    name: Name | None = None
    where: str | None = None
    page: str | None = None


class Removed(Answer):
    removed: int
    next_page: str | None = None  # there may be more: repeat the request with this as `page`


class Query(Message):
    type: Name | None = None  # none is every type
    name: Name | None = None
    where: str | None = None  # a ClassAd constraint
    attributes: Annotated[tuple[Name, ...], Meta(max_length=MAX_AD_ATTRIBUTES)] = ()  # none is all
    limit: int = 0  # 0 or less is no limit
    private: bool = False  # the private parts of the ads that pass; for admins
    page: str | None = None


class AdPage(Answer):
    ads: list[JsonAd]  # may be empty although more pages follow
    next_page: str | None = None


_ALL = USERS | HOSTS
UPDATE: Operation[Ads, Updated] = Operation(
    "ads/update",
    "Insert or replace one ad, or each ad of an array.",
    cast(type[Ads], Ads),
    Updated,
    {"MyType": "Freezer", "Name": "lab-2", "Celsius": -79.5, "ClassAdLifetime": 600},
    _ALL,
)
MERGE = Operation(
    "ads/merge",
    "Overwrite some attributes of the ad that MyType and Name point to.",
    JsonAd,
    Merged,
    {"Name": "n01", "HasScratch": True},
    _ALL,
)
REMOVE = Operation(
    "ads/remove",
    "Remove ads by name or by constraint.",
    Remove,
    Removed,
    {"type": "Freezer", "name": "lab-2"},
    _ALL,
    once=True,
)
QUERY = Operation(
    "ads/query",
    "List ads, a page at a time.",
    Query,
    AdPage,
    {"type": "Machine", "where": "Memory >= 4096", "attributes": ["Name", "Memory"]},
    _ALL,
)

OPERATIONS: tuple[Operation[Any, Any], ...] = (UPDATE, MERGE, REMOVE, QUERY)
