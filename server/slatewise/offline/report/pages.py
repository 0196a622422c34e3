"""Renders the templates. Every value is escaped, so a user's text stays text."""

import base64
from typing import Any

import jinja2

import slatewise
from slatewise.offline.shown import harmless, readable


def render(template: str, **values: Any) -> str:
    """A whole page. A report's template extends base.html, and builds on the macros in parts.html."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        harmless=harmless,
        readable=readable,
        thousands="{:,}".format,
        base64=lambda content: base64.b64encode(content).decode(),
    )
    return environment.get_template(template).render(version=slatewise.__version__, **values)
