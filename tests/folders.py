"""Looking at what is on the disk."""


def snapshot(folder):
    """Maps everything in a folder, hidden or not, to its bytes; or to None for a folder."""
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}
