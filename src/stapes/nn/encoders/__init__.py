"""Speech encoders. Every family of recognisers takes any of them."""
