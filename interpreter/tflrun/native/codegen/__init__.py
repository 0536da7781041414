"""What generators write LLVM text with, and the way from that text to cached machine code."""
