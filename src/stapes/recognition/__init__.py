"""What the ASR families share: training, transcription, forced alignment and streaming."""
