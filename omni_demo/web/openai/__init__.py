"""OpenAI's API, over the same engine as the page. Start at routes.py."""
