"""`ca-keras serve`."""

import logging

from absl import flags

import ca_keras as ca
from ca_keras.cli.command import Command, Flags, Result, require


def _define(values: Flags) -> None:
    require(values, "model", "An export.")
    flags.DEFINE_integer("port", 8501, "The port on 127.0.0.1, or 0 for any.", flag_values=values)


def _run(values: Flags, _: list[str]) -> Result:
    from ca_keras.serving import models, trial_server

    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = ca.server(values.model, values.port)
    name = trial_server.name_of(models.version_of(values.model) or "")[0]
    page = f"http://{trial_server.HOST}:{server.port}/"
    data = {"page": page, "predict": f"{page}v1/models/{name}:predict"}
    lines = [
        f"Open {page} in a browser, or post to {data['predict']}. Ctrl-C stops.",
        "This is for trying an export. Production belongs to TF Serving.",
    ]

    def until_stopped() -> int:  # It is called once the lines have been printed.
        server.serve_forever()
        return 0

    return Result(data, lines, until_stopped)


SERVE = Command(_define, _run)
