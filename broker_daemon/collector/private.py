"""The private part of an ad, which is kept as JSON text so that no expression can read it."""

import msgspec

from broker_daemon.classad import ClassAdError, ad_from_json
from broker_daemon.collector.ad import Ad, is_secret
from broker_daemon.collector.budget import Budget
from broker_daemon.protocol.ads import PRIVATE_AD, JsonAd


def split_secrets(data: JsonAd, budget: Budget) -> tuple[JsonAd, bytes | None]:
    """The public and private parts. A private part that cannot be read is dropped, and spoils nothing."""
    public, private = {}, {}
    for name, value in data.items():
        if not is_secret(name):
            public[name] = value
        elif name.lower() != PRIVATE_AD.lower():
            private[name] = value
        elif isinstance(value, dict):
            private.update(value)
    text = msgspec.json.encode(private)
    budget.left -= len(text) if b"/Expr(" in text else len(text) // 8
    try:
        return public, text if ad_from_json(private) else None
    except ClassAdError:
        return public, None


def private_part(ad: Ad, keys: list[str] | None) -> JsonAd:
    """As admins see it: with the attributes that say whose it is."""
    copied = ad.to_json(("mytype", "name", "myaddress"))
    hidden = {name.lower() for name in copied}
    secrets = msgspec.json.decode(ad.private or b"{}")
    whole = copied | {name: value for name, value in secrets.items() if name.lower() not in hidden}
    return whole if keys is None else {name: value for name, value in whole.items() if name.lower() in keys}
