import platform

import pytest

from tests import helpers


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is left alone elsewhere.")
@pytest.mark.parametrize(("given", "expected"), [(None, "1"), ("0", "0")])
def test_commands_turn_onednn_on_unless_told_not_to(given, expected, monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS")
    if given:
        monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", given)
    code = """if True:
        import os
        from ca_keras.cli import main
        main.run = lambda _: print(os.environ["TF_ENABLE_ONEDNN_OPTS"])
        main.main()
    """
    assert helpers.finish(helpers.python("-c", code)).strip() == expected
