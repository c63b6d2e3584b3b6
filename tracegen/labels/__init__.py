"""The 12 coarse and 73 fine classes, and the rules that assign them."""
