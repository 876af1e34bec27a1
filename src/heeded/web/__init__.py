"""The HTTP interface: the pages, the JSON API and the OTLP receiver.

Start at `server.py`, which puts the routes of `site.py`, `api.py` and `otlp.py` behind the checks of `access.py`. Each
page is declared in `pages.py` as a query, a record and a template. `rendering.py` fills the templates.
"""
