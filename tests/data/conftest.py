import pytest


@pytest.fixture
def write(tmp_path):
    """Save text or bytes exactly as given, and return the path."""

    def save(content, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save
