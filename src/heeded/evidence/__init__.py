"""The vocabulary as types, and the few helpers that every layer needs. Imports nothing else of heeded.

Start with `vocabulary`. Then follow the data: a reader hands over `calls`, the store keeps `events`, and the chain
concludes `records`. `probes` and `studies` are the stored results of those two, and `versions` says what a version is.

The helpers: `errors` and `prerequisites`; `bounded`, `toml_file` and `whole_files` to read and write files; and
`text`, `counting`, `spelling` and `redaction` for text that is stored or shown.
"""
