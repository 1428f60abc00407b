"""/v1/realtime: OpenAI's Realtime protocol over a WebSocket. Start at `session.py`."""
