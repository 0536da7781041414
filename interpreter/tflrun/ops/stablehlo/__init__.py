"""StableHLO operators, as https://openxla.org/stablehlo/spec defines them."""
