"""Render the HTML templates that explanations, reports and local pages share. Every value is escaped."""

import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from hf_dedup.runtime.resources import get_cache_directory
from hf_dedup.text.printable import escape_control_characters, make_excerpt

TEMPLATES = Path(__file__).with_name("templates")


def render_template(template: str | Path, **values: Any) -> str:
    """Render an HTML template with `values`.

    `template` is a file name in `TEMPLATES` or an absolute path. It may extend and import the files in `TEMPLATES`.
    """
    path = TEMPLATES / template
    return _get_html_environment(path.parent).get_template(path.name).render(values)


def create_environment(*directories: Path, **options: Any) -> jinja2.Environment:
    """Return a Jinja environment for the templates in `directories`. `options` go to `jinja2.Environment`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(directories),
        **options,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    cache_directory = get_cache_directory() / "templates"  # compiling the report takes longer than rendering it
    with suppress(OSError):
        cache_directory.mkdir(parents=True, exist_ok=True)
        environment.bytecode_cache = _OptionalBytecodeCache(str(cache_directory))
    return environment


@cache
def _get_html_environment(directory: Path) -> jinja2.Environment:
    environment = create_environment(directory, TEMPLATES, autoescape=True)
    environment.filters.update(
        excerpt=make_excerpt, printable=escape_control_characters, number="{:,}".format, percent="{:.1%}".format
    )
    return environment


class _OptionalBytecodeCache(jinja2.BytecodeCache):
    """A bytecode cache on disk that treats a damaged, unreadable or unwritable file as a cache miss."""

    def __init__(self, directory: str) -> None:
        self._directory = Path(directory)

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError, zlib.error):  # zlib verifies a checksum, so damaged bytecode is never executed
            bucket.bytecode_from_string(zlib.decompress((self._directory / bucket.key).read_bytes()))

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):  # a partial file fails the checksum
            (self._directory / bucket.key).write_bytes(zlib.compress(bucket.bytecode_to_string(), 1))
