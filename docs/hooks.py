"""MkDocs hooks and a Griffe extension that generate the reference pages of the manual."""

import argparse
import importlib
import inspect
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

import keras_gesture as kg
from keras_gesture.cli import _build_parser

ROOT = Path(__file__).parents[1]
PACKAGES = ["keras_gesture", *(f"keras_gesture.{p}" for p in (*kg._PACKAGES, "data.synthetic"))]
# Documented objects that are in no `__all__` of `PACKAGES`, by the page that shows them.
EXTRA_PATHS = {
    "keras_gesture": ["keras_gesture.exporting.ExportReport"],
    "keras_gesture.data": ["keras_gesture.data.benchmarks.read"],
}
_DOCTEST_BLOCK = re.compile(r"^ *>>> .*(?:\n.+)*", re.MULTILINE)


def list_public_objects(package):
    """Returns the objects in the `__all__` of `package` by name, without subpackages."""
    module = importlib.import_module(package)
    objects = {name: getattr(module, name) for name in module.__all__}
    return {name: value for name, value in objects.items() if not inspect.ismodule(value)}


def list_api_paths(package):
    paths = [f"{package}.{name}" for name in sorted(list_public_objects(package))]
    return paths + EXTRA_PATHS.get(package, [])


def abbreviate_path(path):
    return path.replace("keras_gesture", "kg", 1)


class RuntimeApiExtension(griffe.Extension):
    """Adds what static analysis misses: lazy imports, and each model's docstring and signature."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = _fence_doctests(obj.docstring.value)

    def on_package(self, *, pkg, **_):
        for package in PACKAGES:
            module = pkg.modules_collection[package]
            for name, value in list_public_objects(package).items():
                if isinstance(value, kg.applications.Application):
                    module.set_member(name, _build_function(name, value))
                elif name not in module.members:
                    module.set_member(name, griffe.Alias(name, f"{value.__module__}.{name}"))


def _fence_doctests(docstring):
    """Markdown would render an unfenced `>>>` as three nested block quotes."""
    docstring = re.sub(r"^(Examples?):\n+(?= *>>>)", r"**\1:**\n\n", docstring, flags=re.MULTILINE)
    return _DOCTEST_BLOCK.sub(
        lambda m: f"```pycon\n{inspect.cleandoc('\n' + m[0])}\n```", docstring
    )


def _build_function(name, application):
    parameters = [
        griffe.Parameter(
            parameter.name,
            kind=griffe.ParameterKind[parameter.kind.name.lower()],
            default=None if parameter.default is parameter.empty else repr(parameter.default),
        )
        for parameter in inspect.signature(application).parameters.values()
    ]
    return griffe.Function(
        name,
        parameters=griffe.Parameters(*parameters),
        returns="keras.Model",
        docstring=griffe.Docstring(_fence_doctests(inspect.getdoc(application)), parser="google"),
    )


def render_api_page(package):
    sections = [
        f"::: {path}\n    options:\n      heading: {abbreviate_path(path)}\n"
        f"      toc_label: {path.removeprefix(package + '.')}"
        for path in list_api_paths(package)
    ]
    summary = inspect.getdoc(importlib.import_module(package))
    return "\n\n".join([f"# {abbreviate_path(package)}", _fence_doctests(summary), *sections])


def list_commands():
    """Returns the parser of each subcommand by name."""
    actions = _build_parser()._actions
    return next(a.choices for a in actions if isinstance(a, argparse._SubParsersAction))


def render_command_help():
    return "\n\n".join(
        f"## {name}\n\n```text\n{re.sub(r'\x1b\[[\d;]*m', '', parser.format_help())}```"
        for name, parser in list_commands().items()
    )


def on_files(files, config):
    """Adds the generated pages, and the files outside `docs/` that the manual links to."""
    linked = [*ROOT.glob("applications/*/*.md"), *ROOT.glob("examples/*.py")]
    sources = {"index.md": ROOT / "README.md", "changelog.md": ROOT / "CHANGELOG.md"}
    sources |= {path.relative_to(ROOT).as_posix(): path for path in linked}
    for uri, path in sources.items():
        files.append(File.generated(config, uri, abs_src_path=str(path)))
    for package in PACKAGES:
        uri = f"api/{abbreviate_path(package)}.md"
        files.append(File.generated(config, uri, content=render_api_page(package)))
    return files


def on_page_markdown(markdown, page, **_):
    """Converts repository links to site links, and links each `kg.*` name to its reference."""
    markdown = re.sub(r"\]\(((?:\.\./)*)docs/", r"](\1", markdown)
    markdown = re.sub(r"\]\(\.\./(?=applications/|examples/)", "](", markdown)
    markdown = markdown.replace("](CHANGELOG.md", "](changelog.md")
    if page.file.src_uri == "cli.md":
        markdown += "\n" + render_command_help()
    paths = {abbreviate_path(path): path for p in PACKAGES for path in list_api_paths(p)}
    return re.sub(
        r"(?<!\[)`(kg\.[\w.]+)`",
        lambda match: f"[{match[0]}][{paths[match[1]]}]" if match[1] in paths else match[0],
        markdown,
    )
