import pytest

import mcx

pytest.importorskip("pandas")
pytest.importorskip("pyarrow")


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, name="log.csv", **options):
        (tmp_path / name).write_bytes(text.encode())
        return mcx.read_episodes(tmp_path / name, **options)

    return write_and_read
