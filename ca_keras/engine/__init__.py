"""How a function of one task runs fast. No learning rule lives here."""
