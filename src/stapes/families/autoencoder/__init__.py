"""Speech autoencoders, with an optional adversary that removes the speaker from the latent."""
