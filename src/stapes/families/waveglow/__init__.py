"""WaveGlow (Prenger et al., 2019): a flow between audio and noise, given its mel frames."""
