"""A small server for trying an export: one page, and TF Serving's REST `predict`."""

import importlib.resources
import json
import os
import posixpath
import socket
import threading
from collections.abc import Callable
from typing import Any

from werkzeug import exceptions, routing, serving
from werkzeug.wrappers import Request, Response

from ca_keras import files
from ca_keras.errors import InputError
from ca_keras.serving import exporting, models, rest, served

HOST, MOST_BYTES = "127.0.0.1", 64 * 2**20
_PAGE = {"": "text/html", "basket.js": "text/javascript"}
_POLICY = (
    "default-src 'self'; img-src blob: data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
)


class _Request(Request):
    max_content_length = MOST_BYTES
    # Another site could otherwise point a name of its own at this machine, and read the answers.
    trusted_hosts = [HOST, "localhost"]  # noqa: RUF012


def server(model: files.PathLike, port: int = 8501) -> serving.BaseWSGIServer:
    """A server on 127.0.0.1 for an export's newest version. Call its `serve_forever`.

    It answers one request at a time, and checks no caller. Production belongs to TF Serving.

    Args:
        model: A model's folder, or one version's.
        port: With 0 a free one is taken, which is then the server's `port`.
    """
    if not 0 <= port < 2**16:
        raise InputError(f"--port must be from 0 to 65535, but is {port}.")
    if not (version := models.version_of(model)):
        raise InputError(f"{model} is not an export, and holds none. Run export first.")
    with _listening(port) as listener:
        found = serving.make_server(HOST, port, _application(version), True, fd=listener.fileno())
    found.port = found.socket.getsockname()[1]
    return found


def name_of(version: str) -> tuple[str, str]:
    """The model's name and the version's number, as they stand in a URL."""
    place = version.rstrip("/") if "://" in version else os.path.abspath(version)
    folder, number = posixpath.split(place) if posixpath.basename(place).isdigit() else (place, "1")
    return exporting.model_name(folder), number


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used: {error.strerror}. Choose another --port."
        ) from error


def _application(version: str) -> Callable[..., Any]:
    loaded, (name, number), turn = served.exported(version), name_of(version), threading.Lock()
    model = f"/v1/models/{name}"
    rules = [routing.Rule(f"/{page}", endpoint=page, methods=["GET"]) for page in _PAGE]
    for base in (model, f"{model}/versions/{number}"):
        rules.append(routing.Rule(base, endpoint="status", methods=["GET"]))
        rules.append(routing.Rule(f"{base}/metadata", endpoint="metadata", methods=["GET"]))
        rules.append(routing.Rule(f"{base}:predict", endpoint="predict", methods=["POST"]))
    routes = routing.Map(rules)
    status = {"version": number, "state": "AVAILABLE", "status": {"error_code": "OK"}}
    fixed = {
        "status": {"model_version_status": [status]},
        "metadata": {
            "model_spec": {"name": name, "version": number},
            "metadata": {"signature_def": {"signature_def": rest.signatures(loaded)}},
        },
    }

    def answer(request: Request) -> Response:
        if request.origin not in (None, request.host_url.rstrip("/")) or not request.host:
            raise exceptions.Forbidden("Only this server's own page may call it from a browser.")
        wanted, _ = routes.bind_to_environ(request.environ).match()
        if wanted in _PAGE:
            page = importlib.resources.files("ca_keras") / "templates" / (wanted or "basket.html")
            text = page.read_text("utf-8").replace("MODEL_NAME", name)
            return Response(
                text, mimetype=_PAGE[wanted], headers={"Content-Security-Policy": _POLICY}
            )
        if wanted in fixed:
            return _as_json(fixed[wanted])
        try:
            body = json.loads(request.get_data())
        except (ValueError, RecursionError) as error:
            raise InputError(f"The body is not JSON: {error}.") from error
        with turn:
            return _as_json(rest.predict(loaded, body))

    @_Request.application
    def application(request: Request) -> Response:
        try:
            return answer(request)
        except InputError as error:
            return _as_json({"error": str(error)}, 400)
        except exceptions.HTTPException as error:
            causes = {
                404: f"There is nothing here. The model is at {model}.",
                413: f"A request may have at most {MOST_BYTES >> 20} MiB.",
            }
            return _as_json({"error": causes.get(error.code or 0, error.description)}, error.code)

    return application


def _as_json(content: Any, status: int | None = 200) -> Response:
    return Response(json.dumps(content), status, mimetype="application/json")
