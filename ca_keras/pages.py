"""Self-contained HTML pages. All text is escaped, and no script can run."""

import base64
import html
import io
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from ca_keras import files

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 1.5rem .25rem 0; text-align: left; border-bottom: 1px solid #eee }
img { max-width: 100% }
td img { margin-right: .25rem }
.key { margin-right: 1rem; display: inline-block }
"""


def render(path: files.PathLike, template: str, title: str, **values: object) -> None:
    """Fills one of the `templates` and writes the page, whole or not at all.

    The filters `png`, for a file's bytes, and `photo`, for `uint8` pixels, give an image's `src`.
    """
    import jinja2  # Only now, since most commands write no page.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ca_keras"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"png": _inline, "photo": _inline_photo}
    files.write_text(path, environment.get_template(template).render(title=title, **values))


def _inline(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _inline_photo(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(file, "JPEG")
    return _inline(file.getvalue(), "jpeg")


class Markup(str):
    """HTML that this module made, and that needs no more escaping."""


def tag(name: str, *content: object, **attributes: str) -> Markup:
    """An element. A trailing underscore is dropped from an attribute's name."""
    listed = "".join(f' {k.rstrip("_")}="{html.escape(v)}"' for k, v in attributes.items())
    inner = "".join(
        part if isinstance(part, Markup) else html.escape(str(part)) for part in content
    )
    return Markup(f"<{name}{listed}>" + ("" if name in ("img", "meta") else f"{inner}</{name}>"))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    """A table."""
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("tr", *(tag("th", name) for name in header)), *body)


def image(content: bytes, description: str, kind: str = "png") -> Markup:
    """An image file, inside the page."""
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return tag("img", src=source, alt=description)


def photo(pixels: np.ndarray, description: str) -> Markup:
    """`uint8` pixels, inside the page."""
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(file, "JPEG")
    return image(file.getvalue(), description, "jpeg")


def write(path: files.PathLike, title: str, sections: Iterable[Markup]) -> None:
    """Writes a page, whole or not at all."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Markup('<meta name="viewport" content="width=device-width">'),
        tag("title", title),
        tag("style", Markup(_STYLE)),
    )
    page = tag("html", head, tag("body", tag("h1", title), *sections), lang="en")
    files.write_text(path, f"<!doctype html>\n{page}\n")
