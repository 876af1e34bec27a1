"""The HTTP face: the pages, the JSON API and the OTLP receiver.

Start at `server`, which puts the routes of `site`, `api` and `otlp` behind `guard`. Each page is declared in `pages/`
as a question, a record and a template. `standalone` writes one as a file.
"""
