"""The SQLite database, which keeps history after the transcripts are gone.

Read `database.py` and `migrations.py` first. A scan writes through `sources.py` and then `sessions.py`, and reports
read through `queries.py`. `policy.py` and `purge.py` enforce the privacy settings. `corruption.py` and `recovery.py`
deal with a corrupt database. `data_folder.py` names and locks the files of the data folder.

All SQL on the store is here. Other packages pass a `HistoryStore` to these functions, and never see its connection.
"""
