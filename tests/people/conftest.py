import pytest

from tests import helpers, wearers


@pytest.fixture(scope="session")
def personal_run(tmp_path_factory):
    return helpers.train(wearers.examples(), tmp_path_factory.mktemp("people"), **wearers.QUICK)


@pytest.fixture(scope="session")
def newcomers():
    """For each of twelve people that the run never saw, their first segments and later ones."""
    rest = wearers.examples(people=7)
    everyone = wearers.examples(people=19)
    codes, levels = everyone.main_context.codes, everyone.main_context.levels
    own = [codes == levels.index(name) for name in set(levels) - set(rest.main_context.levels)]
    first, later = everyone.order == 0, everyone.order > 3
    return [(everyone.take(rows & first), everyone.take(rows & later)) for rows in own]
