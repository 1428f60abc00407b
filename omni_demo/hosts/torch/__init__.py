"""The host protocol on plain torch, one request at a time. Start reading at `host.py`."""
