"""Tokens to one vector a token and layer."""
