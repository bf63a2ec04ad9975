"""What the manual names exists: pages, commands, options, make targets and settings."""

import json
import pkgutil
import re
import shlex
import shutil
import subprocess
import tomllib
import typing

import msgspec
import pytest
import typer

from broker_daemon.cli.app import app
from broker_daemon.cli.commands import SECTIONS
from broker_daemon.config.agent import AgentSettings, load_agent_settings
from broker_daemon.config.daemon import DaemonConfig, load_daemon_config
from broker_daemon.model.errors import BrokerError
from tests.manual.pages import PAGES, TYPED, Page, each_page
from tests.support.needs import REPOSITORY, need

MANUAL = "".join(Page(name).text for name in PAGES)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(name):
    page = Page(name)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", page.prose)):
        target = page.path.parent / path if path else page.path
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_source_files_and_python_names_exist(name):
    prose = Page(name).prose
    for path in re.findall(r"`(\w+/[\w/]*\.py)`", prose):
        assert (REPOSITORY / path).exists() or (REPOSITORY / "broker_daemon" / path).exists(), path
    for dotted in re.findall(r"`(broker_daemon\.\w+\.[\w.]+)`", prose):
        assert pkgutil.resolve_name(dotted)


def test_the_readme_leads_to_every_page():
    assert [name for name in PAGES if name.startswith("docs/") and name not in Page("README.md").text] == []


def command_lines(page):
    """In backticks, and in the blocks of shell commands."""
    inline = [" ".join(text.split()) for text in re.findall(r"`([^`]+)`", page.prose)]
    shell = [block.text for block in page.blocks if block.language in TYPED - {"python"}]
    return [*inline, *"\n".join(shell).replace("\\\n", " ").splitlines()]


def unknown_words(line):
    """The commands and options after `broker` that it does not have."""
    command = typer.main.get_command(app)
    for word in shlex.split(line, comments=True):
        if word in ("--", "|"):
            break
        if option := re.match(r"\[?(--[a-z][\w-]*|-[a-z]$)", word):
            known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
            if option[1] not in {*known, "--help"}:
                yield option[1]
        elif hasattr(command, "commands") and word.islower():
            if word not in command.commands:
                yield word
                break
            command = command.resolve_command(typer.Context(command), [word])[1]
        elif word.endswith(".sh"):  # what follows a script is the script's
            break


def test_a_wrong_command_or_option_is_noticed():
    lines = ["submit --cpus 2 --cores 2 a.sh --epochs 3", "ads lst", "reserve add [--begin T]", "summit"]
    assert [list(unknown_words(line)) for line in lines] == [["--cores"], ["lst"], ["--begin"], ["summit"]]


@each_page
def test_commands_and_their_options_exist(name):
    for line in command_lines(Page(name)):
        for words in re.findall(r"(?:^|sudo |[$|\"] |\$\()broker (.*?)(?=$|\| broker)", line):
            assert not list(unknown_words(words)), line
        if target := re.match(r"make ([a-z-]+)", line):
            assert f"\n{target[1]}:" in (REPOSITORY / "Makefile").read_text(), line
        if program := re.match(r"python (?:-m ((?:benchmarks|broker_daemon)\S*)|(benchmarks/\w+)\.py)", line):
            path = REPOSITORY / (program[1] or program[2]).replace(".", "/")
            assert path.with_suffix(".py").exists() or (path / "__main__.py").exists(), line


def test_every_command_is_in_the_manual():
    commands = [name for section in SECTIONS.values() for name, *_ in section]
    assert [name for name in commands if not re.search(rf"(broker |`){name}\b", MANUAL)] == []


def check_toml(text, folder):
    if "[project" in text:
        example = tomllib.loads((REPOSITORY / "examples/policy-package/pyproject.toml").read_text())
        assert (
            tomllib.loads(text)["project"]["entry-points"].items()
            <= example["project"]["entry-points"].items()
        )
        return
    (path := folder / "settings.toml").write_text(text)
    try:
        load_daemon_config(path)
    except BrokerError:
        load_agent_settings(path)


def check_yaml(text, folder):
    need(shutil.which("promtool"), "promtool is not on PATH")
    shutil.copy(REPOSITORY / "examples/alerts.yml", folder)
    (folder / "prometheus.yml").write_text(text)
    subprocess.run(["promtool", "check", "config", folder / "prometheus.yml"], check=True)


@each_page
def test_each_block_that_is_not_typed_is_read(name, tmp_path):
    for block in Page(name).blocks:
        match block.language:
            case "toml":
                check_toml(block.text, tmp_path)
            case "yaml":
                check_yaml(block.text, tmp_path)
            case "json":
                assert all(map(json.loads, block.text.splitlines()))
            case "text" | "":
                assert not re.search(r"^(\$|sudo|broker) ", block.text, re.MULTILINE), "mark it as sh"
            case language:
                assert language in TYPED


@pytest.mark.parametrize(
    ("name", "piece", "tables"),
    [
        ("docs/configuration.md", "[jobs]", ["jobs", "limits"]),
        ("docs/policies.md", "# every job", ["policies"]),
        ("docs/reservations.md", "[reservations]", ["reservations"]),
        ("docs/monitoring.md", "[metrics]", ["metrics"]),
    ],
)
def test_settings_that_are_shown_as_the_defaults_are_those(name, piece, tables):
    text = Page(name).block(piece).text.partition("[reservations.users")[0]
    shown = msgspec.toml.decode(text, type=DaemonConfig, dec_hook=lambda kind, value: kind(value))
    for table in tables:
        assert getattr(shown, table) == type(getattr(shown, table))()


def setting_names(kind):
    """The keys of a settings file, at every depth."""
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        for field in msgspec.structs.fields(kind):
            yield field.encode_name
            yield from setting_names(field.type)
    for part in typing.get_args(kind):
        yield from setting_names(part)


def test_every_setting_is_in_the_manual():
    names = {*setting_names(DaemonConfig), *setting_names(AgentSettings)}
    assert {"keep_history", "slots_per_host", "capability"} < names
    assert [name for name in names if not re.search(rf"[`\[.]{name}[`\].]|\b{name} = ", MANUAL)] == []
