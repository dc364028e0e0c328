"""The file that `predict` writes as it goes, and the notes beside it from which a stopped run goes on.

`notes.py` says what is noted, `table.py` keeps the file and the notes in step, `forms.py` writes rows, and `shelf.py`
is all that they ask of a disk or an object store.
"""
