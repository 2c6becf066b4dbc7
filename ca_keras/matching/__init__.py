"""The product recogniser: shortlist, Matching Network and catalogue."""
