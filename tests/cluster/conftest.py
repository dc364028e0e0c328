import contextlib

import pytest

from tests import watching
from tests.cluster.site import Site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with watching.namespace(folder) as inside, contextlib.ExitStack() as stack:
        yield Site(inside, folder, stack)
