import shutil

import pytest


@pytest.fixture
def folder(tmp_path):
    """Scratch space that is emptied at once, since a layer's files take up to 250 MB."""
    yield tmp_path
    shutil.rmtree(tmp_path)
