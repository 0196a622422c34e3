"""HTML in which every string is text, unless it was built here."""

import html
from collections.abc import Iterable


class Markup(str):
    """HTML that is safe as it is."""


Content = str | None | Iterable["Content"]


def tag(name: str, *content: Content, **attributes: str) -> Markup:
    """An element. `name` may carry classes, as in "p.note"."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    listed = "".join(f' {key.replace("_", "-")}="{html.escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{listed}>" + ("" if name == "img" else f"{joined(content)}</{name}>"))


def joined(content: Content) -> Markup:
    """Text, elements and lists of them in a row. None is nothing."""
    if isinstance(content, str):
        return content if isinstance(content, Markup) else Markup(html.escape(content))
    return Markup("".join(map(joined, content or ())))
