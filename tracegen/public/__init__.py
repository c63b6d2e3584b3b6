"""Profiles that other people recorded and published: their manifest, downloading them, and corpora made of them."""
