"""Small helpers that every layer needs. This package imports nothing else of heeded.

Start with `errors`. `bounded_reads`, `atomic_writes` and `toml_file` read and write files, `walking` walks folders, and
`git` runs git. `text`, `redaction` and `digests` prepare text that is stored or shown, and `ranking` compares texts.
`http_client` and `http_values` serve every outgoing connection. `formats` has the version of each stored format, and
`prerequisites` checks for git, a POSIX system and optional extras.
"""
