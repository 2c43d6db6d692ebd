"""Students on fewer inputs that keep their teacher's prototypes (Kollia et al. 2019, III.C)."""
