"""Speech encoders. Every ASR family can use any of them."""
