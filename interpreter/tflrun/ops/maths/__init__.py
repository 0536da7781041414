"""The rarer arithmetic: powers, remainders, products, running sums and changes of type."""
