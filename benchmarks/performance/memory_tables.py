"""The tables on memory."""

from benchmarks.tabling import Rows, records, signed, table


@table
def records_memory() -> Rows:
    yield "Source", "5,000 records", "50,000 records", "Growth"
    for case, name in (("tfrecord", "TFRecords"), ("tfds", "TFDS")):
        few, many = (records("memory")[f"{case}/{count}"]["peak_mb"] for count in (5000, 50000))
        yield name, f"{few} MiB", f"{many} MiB", f"{signed(100 * (many / few - 1))}%"


@table
def request_memory() -> Rows:
    yield "64 JPEGs of 12 megapixels", "Their files", "Peak", "Peak for 64 small JPEGs"
    for kind, name in (("baseline", "As cameras store them"), ("progressive", "Progressive")):
        found = records("memory")[f"jpegs/{kind}"]
        yield name, *(f"{found[key]:,} MiB" for key in ("request_mb", "peak_mb", "small_peak_mb"))
