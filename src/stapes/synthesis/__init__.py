"""What the families that output audio share: TTS, voice conversion, vocoders and enhancement."""
