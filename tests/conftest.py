import traceback

import pytest

from mcx.common.optional_packages import require_package


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test that calls a feature whose optional package is not installed.

    Only the error of `require_package` counts, so an undeclared import of the package still fails.
    """
    try:
        return (yield)
    except ImportError as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if frame.f_code is require_package.__code__:
            pytest.importorskip(frame.f_locals["package"])
        raise
