"""Text to speech (TTS) with Tacotron2 (Shen et al., 2018), from text to a mel spectrogram."""
