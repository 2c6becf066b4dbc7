"""The product recogniser: a row of parts, each fitted by itself. `pipeline.py` joins them."""
