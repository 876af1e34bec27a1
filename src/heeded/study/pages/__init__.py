"""What the web view shows of a study. Start with `study_page.py`."""
