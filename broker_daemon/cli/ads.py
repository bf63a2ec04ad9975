"""`broker ads`: publish and query ads."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from broker_daemon import classad
from broker_daemon.cli import ad_text, output
from broker_daemon.cli.ad_text import Form
from broker_daemon.cli.common import Json, run
from broker_daemon.client.ads import AdCalls, PartlyPublished
from broker_daemon.client.connection import Connection
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.spelling import counted, quoted
from broker_daemon.protocol.ads import JsonAd, Updated

app = typer.Typer(help="Publish and query ads.")

_REFUSALS_SHOWN = 20

File = Annotated[Path, typer.Argument(metavar="FILE", help="Long form, new form or JSON; - reads stdin.")]
Type = Annotated[str | None, typer.Option("--type", metavar="TYPE", help="The MyType, such as Machine.")]
Where = Annotated[str | None, typer.Option(metavar="EXPR", help="A constraint, such as 'Cpus >= 8'.")]
Attributes = Annotated[
    list[str] | None, typer.Option("--attributes", metavar="A,B", help="Show only these attributes.")
]
Private = Annotated[bool, typer.Option("--private", help="Show the private parts instead (admins).")]


@app.command("list")
def list_ads(
    ad_type: Type = None,
    where: Where = None,
    attributes: Attributes = None,
    limit: Annotated[int, typer.Option(metavar="N", help="At most this many; 0 is all.")] = 0,
    form: Annotated[Form | None, typer.Option(help="Print ads in this form, not as a table.")] = None,
    private: Private = False,
    as_json: Json = False,
) -> None:
    """List ads, of every type unless --type says which."""
    names = _names(attributes)
    ad_type = None if ad_type and ad_type.lower() == "any" else ad_type  # as HTCondor's tools have it
    wanted = names if names or form or as_json or private else ad_text.SUMMARY
    ads = run(
        lambda site: AdCalls(site).ads(ad_type, where=where, attributes=wanted, limit=limit, private=private)
    )
    _note_misspellings(where)
    if as_json:
        ad_text.print_json(ads)
    elif not ads:
        output.note("No ads match." if where or ad_type else "There are no ads.")
    elif form or not wanted:
        ad_text.print_ads(ads, form or Form.LONG)
    elif names:
        ad_text.print_attributes(ads, names)
    else:
        ad_text.print_summaries(ads)


@app.command()
def show(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    ad_type: Type = None,
    attributes: Attributes = None,
    form: Annotated[Form, typer.Option(help="The form to print it in.")] = Form.LONG,
    private: Private = False,
    as_json: Json = False,
) -> None:
    """Print one ad. Where types share the name, that is the Machine ad."""

    async def find(site: Connection) -> list[JsonAd]:
        for each in [ad_type] if ad_type else ["Machine", None]:
            if ads := await AdCalls(site).ads(
                each, name=name, attributes=_names(attributes), private=private
            ):
                return ads
        kind = f"private {ad_type or ''}".strip() if private else ad_type
        raise BrokerError(
            f"No {f'{kind} ' if kind else ''}ad is named {quoted(name)}. See `broker ads list`.",
            Code.NOT_FOUND,
        )

    ads = run(find)
    if not as_json:
        ad_text.print_ads(ads, form)
    elif len(ads) > 1:
        raise BrokerError(f"{len(ads)} ads are named {quoted(name)}. Give --type, or use `broker ads list`.")
    else:
        ad_text.print_json(ads[0])


@app.command()
def publish(file: File, ad_type: Type = None, as_json: Json = False) -> None:
    """Insert or replace the ads of a file. --type overrides the MyType that they claim."""
    ads = [classad.ad_to_json(ad) for ad in _read(file, ad_type)]  # a syntax error must publish none
    try:
        outcome = run(lambda site: AdCalls(site).publish_ads(ads))
    except PartlyPublished as partly:
        outcome = partly.outcome
    for refusal in outcome.refused[:_REFUSALS_SHOWN]:
        output.error(f"{file}, ad {refusal.index + 1}: {refusal.message}")
    if as_json:
        output.print_json(outcome)
    else:
        output.line(_tally(outcome))
    if outcome.refused:
        raise typer.Exit(1)


@app.command()
def merge(
    source: Annotated[str, typer.Argument(metavar="FILE|NAME", help="A file of ads, or the name of an ad.")],
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[ATTRIBUTE=EXPR]...", help="After a name: what to set.")
    ] = None,
    ad_type: Type = None,
) -> None:
    """Overwrite some attributes of existing ads, as in: merge n01 HasScratch=true 'Rack="r2"'.

    What an admin merges into another's ad stays through updates and restarts, until it is set to undefined.
    """
    ads = [_from_settings(source, settings, ad_type)] if settings else list(_read(Path(source), ad_type))

    async def merge_all(site: Connection) -> list[str]:
        missed = []
        for ad in ads:
            merged = await AdCalls(site).merge_ad(ad)
            what = f"{ad.get('MyType', 'Machine')} ad {quoted(str(ad.get('Name', ad.get('Machine'))))}"
            if not merged.found:
                missed.append(f"There is no {what}, and a merge never inserts. Use `broker ads publish`.")
            elif merged.late:
                missed.append(f"The {what} has this UpdateSequenceNumber or a later one. Leave it out.")
        return missed

    missed = run(merge_all)
    for message in missed[:_REFUSALS_SHOWN]:
        output.error(message)
    if missed:
        raise typer.Exit(1)
    output.line(f"Merged into {counted(len(ads), 'ad')}.")


@app.command()
def remove(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...")] = None,
    ad_type: Annotated[str, typer.Option("--type", metavar="TYPE", help="The MyType.")] = "Machine",
    where: Where = None,
    as_json: Json = False,
) -> None:
    """Remove ads by name or by constraint. Only admins remove the ads of others."""
    if bool(names) == (where is not None):
        raise typer.BadParameter("give either names or --where.")

    async def remove_all(site: Connection) -> dict[str | None, int]:
        calls = AdCalls(site)
        if not names:
            return {None: await calls.remove_ads(ad_type, where=where)}
        return {name: await calls.remove_ads(ad_type, name=name) for name in names}

    removed = run(remove_all)
    _note_misspellings(where)
    if as_json:
        output.print_json({"removed": sum(removed.values())})
    else:
        output.line(f"Removed {counted(sum(removed.values()), f'{ad_type} ad')}.")
    if missing := [quoted(name) for name, count in removed.items() if name and not count]:
        raise BrokerError(f"No {ad_type} ad is named {', '.join(missing)}. Check --type.", Code.NOT_FOUND)


@app.command()
def clone(
    file: File,
    site_name: Annotated[str, typer.Option("--site", metavar="SITE", help="The site that you mean to load.")],
    count: Annotated[int, typer.Option(min=1, metavar="N", help="How many copies of each ad.")],
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="Send them all this many times.")] = 1,
    as_json: Json = False,
) -> None:
    """Load a site with copies of real ads: `a` becomes fake0-a, fake1-a and so on. They get no jobs.

    They expire as any ad does, or go with: broker ads remove --where IsClone
    """
    models = [classad.ad_to_json(_clone_model(ad, file)) for ad in _read(file, None)]

    def copies() -> Iterator[JsonAd]:
        for number in range(rounds * count):
            for model in models:
                yield model | {"Name": f"fake{number % count}-{model['Name']}", "CloneRound": number // count}

    async def load(site: Connection) -> Updated:
        if site.site != site_name:
            raise BrokerError(
                f"These settings are for site {site.site!r}, not {site_name!r}. Check --config."
            )
        return await AdCalls(site).publish_ads(copies())

    started = time.perf_counter()
    outcome = run(load)
    rate = (outcome.inserted + outcome.replaced) / (time.perf_counter() - started)
    if as_json:
        output.print_json({"inserted": outcome.inserted, "replaced": outcome.replaced, "per_second": rate})
    else:
        output.line(f"{_tally(outcome)} That is {rate:,.0f} ads a second.")


def _clone_model(ad: classad.ClassAd, file: Path) -> classad.ClassAd:
    if not isinstance(ad.get("Name"), str):
        raise BrokerError(f"An ad in {file} has no Name to make the copies' names from. Add one.")
    ad.pop("UpdateSequenceNumber", None)  # or every round but the first would be ignored as late
    ad["Name"], ad["IsClone"] = ad["Name"], True  # which also settles the letter case of Name
    return ad


def _read(file: Path, ad_type: str | None) -> Iterator[classad.ClassAd]:
    ad = None
    for ad in ad_text.read_ad_file(file):
        if ad_type:
            ad["MyType"] = ad_type
        yield ad
    if ad is None:
        raise BrokerError(f'{file} holds no ad. Write lines such as Name = "a".')


def _from_settings(name: str, settings: list[str], ad_type: str | None) -> classad.ClassAd:
    ad = classad.ClassAd()
    for setting in settings:
        attribute, equals, text = setting.partition("=")
        if not equals or not attribute.strip():
            raise typer.BadParameter(f"{quoted(setting)} is not ATTRIBUTE=EXPRESSION.")
        try:
            value = ad[attribute.strip()] = classad.parse_value(text)
        except classad.ClassAdError as error:
            raise BrokerError(f"In {quoted(attribute)}: {error}") from None
        if isinstance(value, classad.Expression) and text.strip().isidentifier():
            output.note(f"{text} means the attribute of that name. For text, write '{attribute}=\"{text}\"'.")
    ad.update(MyType=ad_type or "Machine", Name=name)
    return ad


def _note_misspellings(where: str | None) -> None:
    for mistake in classad.misspelt_functions(classad.parse(where)) if where else ():
        output.note(mistake)


def _names(attributes: list[str] | None) -> list[str]:
    return ",".join(attributes or ()).replace(",", " ").split()


def _tally(outcome: Updated) -> str:
    counts = {
        "new": outcome.inserted,
        "replaced": outcome.replaced,
        "ignored, as their UpdateSequenceNumber is not above the stored one": outcome.late,
        "refused": len(outcome.refused),
    }
    details = ", ".join(f"{number:,} {what}" for what, number in counts.items() if number)
    return f"Published {counted(outcome.inserted + outcome.replaced, 'ad')}: {details}."
