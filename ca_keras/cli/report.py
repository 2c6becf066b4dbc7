"""`ca-keras report`."""

from absl import flags

import ca_keras as ca
from ca_keras.cli.command import Command, Flags, Result, require


def _define(values: Flags) -> None:
    require(values, "run", "The folder that train or compare wrote.")
    flags.DEFINE_string("out", None, "The page. By default report.html in that folder.", values)


def _run(values: Flags, _: list[str]) -> Result:
    page = ca.report(values.run, values.out)
    return Result({"report": str(page)}, [f"Report: {page}"])


REPORT = Command(_define, _run)
