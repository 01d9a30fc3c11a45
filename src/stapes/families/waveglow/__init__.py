"""WaveGlow (Prenger et al., 2019): a vocoder that is a normalising flow, conditioned on mels."""
