"""Speech enhancement with the HiFi-GAN denoiser (Su et al., 2020), from waveform to waveform."""
