"""What `mkdocs build` adds to these pages: the README as the first, every command's help, and the docstrings."""

import re
from pathlib import Path

import click
import griffe
from mkdocs.structure.files import File

import hemseg
from hemseg.cli.main import COMMANDS, main

ROOT = Path(__file__).parent.parent


def on_config(config):
    """The pages stand in the order of the README's table of them."""
    listed = re.findall(
        r"\]\((?:docs/)?([\w-]+\.md)", (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2]
    )
    pages = sorted(page.name for page in (ROOT / "docs").glob("*.md"))
    config.nav = list(dict.fromkeys(["index.md", *listed, *pages, *_generated()]))


def on_files(files, config):
    for name, text in _generated().items():
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown, **_):
    """On the site, the repository's own pages lie beside those of docs/."""
    return re.sub(r"\]\((?:docs/|\.\./)", "](", markdown).replace("](README.md", "](index.md")


def _generated():
    pages = {page.name: page.read_text("utf-8") for page in sorted(ROOT.glob("*.md"))}
    return {"index.md": pages.pop("README.md"), "commands.md": _commands(), "api.md": _api()} | pages


def _commands():
    sections, program = ["# Commands"], click.Context(main, info_name="hemseg", terminal_width=100)
    for name in COMMANDS:
        context = click.Context(main.get_command(program, name), program, info_name=name)
        sections.append(f"## {name}\n\n```text\n{context.get_help()}\n```")
    return "\n\n".join(sections)


def _api():
    return "\n\n".join(["# Python API", *(f"::: hemseg.{name}" for name in hemseg.__all__)])


class ShortParameters(griffe.Extension):
    """Turn each "name : what it is" of a docstring's parameters into an item of a list."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(
                r"(?ms)^(Parameters|Returns)\n-+\n(.*?)(?=\n\n|\Z)", _section, obj.docstring.value
            )


def _section(match):
    return f"**{match[1]}**\n\n" + re.sub(r"(?m)^(\S[^:\n]*) : ", r"- `\1`: ", match[2])
