"""The compiled backend: runs of prepared operators, lowered to machine code through LLVM."""
