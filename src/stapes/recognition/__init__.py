"""What the families of speech recognisers share: training, transcribing and streaming."""
