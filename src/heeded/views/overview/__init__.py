"""The report as a web page, served or in one file. Start at `page.py`."""
