"""One module for each group of figures: it measures, prints tables and judges targets."""
