"""The product recogniser: a shortlist, a Matching Network, and the catalogue that holds both."""
