"""Learning new subjects by gradient projection (Kollia et al. 2019, III.B)."""
