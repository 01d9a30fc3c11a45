"""The HiFi-GAN denoiser (Su et al., 2020), from waveform to waveform."""
