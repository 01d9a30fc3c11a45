"""Speech autoencoders, plain or with an adversary that clears the voice from the latent."""
