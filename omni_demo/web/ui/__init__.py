"""The page. page.py lays it out, and visit.py is what its handlers call."""
