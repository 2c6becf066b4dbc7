"""Self-contained HTML pages. All text is escaped, and no script but a page's own can run."""

import base64
import hashlib
import io
from importlib import resources

import numpy as np
from PIL import Image

from ca_keras import files


def render(
    path: files.PathLike, template: str, title: str, script: str = "", **values: object
) -> None:
    """Fills one of the `templates` and writes the page, whole or not at all.

    The filters `png`, for a file's bytes, and `photo`, for `uint8` pixels, give an image's `src`.
    A `script` names another file among the templates, which the page then holds and runs.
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
    code = script and (resources.files("ca_keras") / "templates" / script).read_text("utf-8")
    values |= {
        "script": code,
        "script_hash": base64.b64encode(hashlib.sha256(code.encode()).digest()).decode(),
    }
    files.write_text(path, environment.get_template(template).render(title=title, **values))


def _inline(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _inline_photo(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(file, "JPEG")
    return _inline(file.getvalue(), "jpeg")
