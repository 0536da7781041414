"""The compiled backend: graphs of forms, lowered to machine code through LLVM. `compiler` is the way in."""
