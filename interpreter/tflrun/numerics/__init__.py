"""Integer arithmetic as the reference kernels and the other targets do it."""
