"""From files to cohorts and examples."""
