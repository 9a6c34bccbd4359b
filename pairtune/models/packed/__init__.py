"""The padding-free encoders."""
