"""Speech in and out, for any engine: Whisper (start at `hearing.py`) and Piper (`narrator.py`)."""
