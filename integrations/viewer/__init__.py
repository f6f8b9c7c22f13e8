"""The local web page behind `envhub view`. It imports no torch, and needs no extra."""
