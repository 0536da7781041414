import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def _private_code_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    os.environ["TFLRUN_CACHE"] = str(tmp_path_factory.mktemp("code"))
