# The same, with a latent that is cleared of the speaker, so that `stapes convert` can choose one.
# For accents, set vocab.voices=accent. It trains on a CPU.
extends: autoencoder

vocab:
  voices: speaker

model:
  voice_width: 32
  discriminator: 128

loss:
  adversary:
    value: 1
    over: 0.1

train:
  lr_factors: # a faster encoder only dodges the discriminator
    listener: 0.3
    bottleneck: 0.3
    discriminator: 2
  clip_value: 0.01
  clip_value_in: [discriminator]
