"""What steps a language model, behind one small protocol. Nothing here knows a model."""
