import shutil

import pytest

import ca_keras as ca


@pytest.fixture
def own(catalog, tmp_path):
    """A copy of the shared catalogue, to edit."""
    return ca.Catalog(shutil.copytree(catalog.path, tmp_path / "catalog"))
