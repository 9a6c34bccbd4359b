"""The padding-free encoders. To add one, subclass `encoder.PackedNetwork` in a new file here."""
